"""A data set's summary as text and as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict

from tinyseg.data.summary import Summary
from tinyseg.emit.render import printable
from tinyseg.report.formats import text_table
from tinyseg.report.table import make_table


def summary_as_text(summary: Summary) -> str:
    dataset, splits = summary.dataset, summary.splits
    pairs, unlabelled = dataset.pairs("all"), len(dataset.unlabelled)
    example = next(pair for pair in pairs if pair.mask)
    files = (str(path.relative_to(dataset.folder)) for path in (example.image, example.mask) if path)
    others = f" and {unlabelled} unlabelled" if unlabelled else ""
    heading = (
        f"{dataset.folder}: {len(pairs)} labelled images{others}, {dataset.classes} classes",
        f"Labels: {dataset.description}",
        f"For example: {' and '.join(files)}",
    )
    counts = (
        (name, str(each.images), str(each.groups), str(each.empty_images)) for name, each in splits.items()
    )
    shares = [
        (
            str(number),
            name,
            str(sum(each.class_images[number] for each in splits.values())),
            *(_share(each.class_shares[number]) for each in splits.values()),
        )
        for number, name in enumerate(dataset.class_names)
    ]
    shares.append(("", "ignored", "", *(_share(each.ignored_share) for each in splits.values())))
    tables = (
        make_table("Splits", ("<split", ">images", ">groups", ">empty"), counts),
        make_table(
            "Share of the pixels", (">id", "<class", ">images", *(f">{name}" for name in splits)), shares
        ),
    )
    paragraphs = [
        "\n".join(map(printable, heading)),
        *map(text_table, tables),
        "\n".join(map(printable, summary.notes)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def summary_as_json(summary: Summary) -> str:
    dataset = summary.dataset
    pairs = (
        {"image": str(pair.image), "label": pair.mask and str(pair.mask), "split": split}
        for split, members in dataset.splits.items()
        for pair in members
    )
    document = {
        "schema": 1,
        "labels": dataset.description,
        "classes": dataset.class_names,
        "splits": {name: asdict(each) for name, each in summary.splits.items()},
        "notes": summary.notes,
        "pairs": list(pairs),
        "unlabelled": list(map(str, dataset.unlabelled)),
    }
    return json.dumps(document, indent=2) + "\n"


def _share(percentage: float) -> str:
    return f"{percentage:.2f}%" if percentage else "-"
