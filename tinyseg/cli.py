"""The command line: arguments in, one call to the package, text out. See docs/commands.md."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import tinyseg

app = typer.Typer(
    help="Image segmentation on microcontrollers: from labelled images to verified firmware.",
    epilog="Exit status: 0 done, 1 a failed budget, gate or self-test, 2 bad input or a missing tool.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, Argument(metavar="MODEL", help="A full-int8 .tflite file.")]
_KINDS = "A .tflite, .onnx, .pt2, .keras or .h5 file, a SavedModel, or package.module:build."
Size = Annotated[str | None, Option(metavar="HxW", help="The input's size, where the model leaves it open.")]
ModelOutput = Annotated[
    str | None,
    Option(metavar="NAME", help="Which of several outputs, by name or from 0. Default: the first."),
]
Weights = Annotated[Path | None, Option(metavar="FILE", help="The state dict for package.module:build.")]
Board = Annotated[str | None, Option(metavar="B", help="A name from `tinyseg boards`, or a board file.")]
Recipe = Annotated[Path | None, Option("-c", "--recipe", metavar="RECIPE", help="The recipe to follow.")]
Runtime = Annotated[Literal["native", "tflm"] | None, Option(help="Default: the recipe's, or else both.")]
Output = Annotated[Literal["mask", "logits"] | None, Option(help="What the firmware gives. Default: mask.")]
Goal = Annotated[
    Literal["balanced", "speed", "ram"] | None,
    Option(help="What the native planner favours. Default: balanced."),
]
RamLimit = Annotated[
    str | None, Option(metavar="SIZE", help="The most RAM that inference may use, as in 96K.")
]
Pixels = Annotated[
    str | None,
    Option(
        metavar="P",
        help="How the model wants its pixels: unit, signed, raw, imagenet or MEAN/DEVIATION, each also with "
        "-bgr at the end; or none. Needed unless its input's range says so.",
    ),
]


@app.command()
def init(
    directory: Annotated[Path, Argument(metavar="[DIR]", help="Where the recipe goes.")] = Path(),
    data: Annotated[Path | None, Option(metavar="DIR", help="A folder of images and masks.")] = None,
    board: Board = None,
) -> None:
    """Write a commented tinyseg.toml."""
    path = tinyseg.init_project(directory, data, board)
    first = "" if data else "set its data path, then "
    print(f"Wrote {path}. In its folder, {first}run `tinyseg convert{'' if board else ' --board stm32h7'}`.")


@app.command()
def data(
    directory: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Images and labels. Default: the recipe's.")
    ] = None,
    recipe: Recipe = None,
    out: Annotated[Path, Option("-o", "--out", metavar="PNG", help="The contact sheet.")] = Path(
        "build/data.png"
    ),
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Show how a data set is read: pairs, splits, classes and a contact sheet."""
    from tinyseg.data.sheet import save_contact_sheet
    from tinyseg.report.dataset import summary_as_json, summary_as_text

    summary = tinyseg.inspect_data(directory, recipe)
    save_contact_sheet(out, summary.dataset)
    print(
        summary_as_json(summary) if form == "json" else f"{summary_as_text(summary)}\nContact sheet: {out}\n",
        end="",
    )


@app.command()
def train(
    recipe: Recipe = None,
    board: Board = None,
    redesign: Annotated[
        bool, Option("--redesign", help="Choose the input size and the student afresh.")
    ] = False,
) -> None:
    """Train, distil, prune and quantise. Resumes."""
    from tinyseg.report.formats import evaluation_as_text

    trained = tinyseg.train_model(recipe, board, redesign=redesign)
    print(f"\n{evaluation_as_text(trained.evaluation, trained.stages)}")
    print(f"Model: {trained.model}\nImage, truth and mask: {trained.picture}")
    trained.require_pass()


@app.command()
def sweep(
    recipe: Recipe = None,
    board: Board = None,
    ratio: Annotated[
        list[float] | None,
        Option(help="A share of instructions to remove; repeat it. Default: 0.15, 0.3, 0.45 and 0.6."),
    ] = None,
) -> None:
    """Prune the student by several ratios, and plot the score against the ratio."""
    from tinyseg.report.formats import text_table
    from tinyseg.report.scores import stages_table

    swept = tinyseg.sweep_pruning(recipe, board, ratios=ratio)
    stages = [replace(stage, name=f"ratio {ratio:g}") for ratio, stage in swept.stages.items()]
    print(f"\n{text_table(stages_table(stages))}\n\nPlot: {swept.plot}")


@app.command()
def convert(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help=f"{_KINDS} Default: train the recipe.")
    ] = None,
    board: Board = None,
    recipe: Recipe = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Images to calibrate and test on, or without MODEL to train on."),
    ] = None,
    out: Annotated[Path | None, Option("-o", "--out", metavar="DIR", help="Default: build/<board>.")] = None,
    runtime: Runtime = None,
    output: Output = None,
    pixels: Pixels = None,
    goal: Goal = None,
    ram_limit: RamLimit = None,
    size: Size = None,
    model_output: ModelOutput = None,
    weights: Weights = None,
    no_build: Annotated[bool, Option("--no-build", help="Write the project, and compile nothing.")] = False,
) -> None:
    """Write, link and self-test the firmware for a board."""
    from tinyseg.pipeline import PICTURE_FILE
    from tinyseg.report.terminal import show_picture

    result = tinyseg.convert_model(
        model,
        board,
        recipe=recipe,
        data=data,
        out=out,
        runtime=runtime,
        output=output,
        pixels=pixels,
        goal=goal,
        ram_limit=ram_limit,
        size=size,
        model_output=model_output,
        weights=weights,
        build=not no_build,
    )
    if result.picture and result.directory:
        print(f"\nImage, truth and mask: {result.directory / PICTURE_FILE}\n")
        show_picture(result.picture)
    print(tinyseg.format_report(result))
    emitted = " and ".join(budget.runtime for budget in result.budgets if budget.fits)
    written = f"the {emitted} firmware" if emitted else "only the model and the report"
    print(f"Wrote {written} to {result.directory}.")
    result.require_pass()


@app.command()
def report(
    model: Annotated[Path, Argument(metavar="MODEL", help=_KINDS)],
    board: Board = None,
    recipe: Recipe = None,
    runtime: Runtime = None,
    output: Output = None,
    pixels: Pixels = None,
    goal: Goal = None,
    ram_limit: RamLimit = None,
    size: Size = None,
    model_output: ModelOutput = None,
    weights: Weights = None,
    form: Annotated[Literal["text", "json", "markdown", "html"], Option("--format")] = "text",
) -> None:
    """Check a model against a board's memory. Compiles nothing."""
    result = tinyseg.report_model(
        model,
        board,
        recipe=recipe,
        runtime=runtime,
        output=output,
        pixels=pixels,
        goal=goal,
        ram_limit=ram_limit,
        size=size,
        model_output=model_output,
        weights=weights,
    )
    print(tinyseg.format_report(result, form), end="")
    result.require_pass()


@app.command()
def run(
    directory: Annotated[Path, Argument(metavar="DIR", help="A folder that convert wrote.")],
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Images, folders of them, or int8 .npy.")
    ],
    on: Annotated[Literal["host", "emulator"], Option(help="Where the firmware runs.")] = "host",
    runtime: Annotated[
        Literal["native", "tflm"] | None, Option(help="Default: the only one built, or else native.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="PATH", help="A folder, or one file. Default: predictions/."),
    ] = None,
) -> None:
    """Turn images into masks with the generated firmware."""
    ran = tinyseg.run_project(directory, inputs, on, runtime, out)
    first, count = ran.outputs[0], len(ran.outputs)
    print(f"Ran {ran.summary}. Wrote {first if count == 1 else f'{count} files to {first.parent}'}.")


@app.command("eval")
def evaluate(
    model: Model,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Images and labels. Default: the recipe's.")
    ] = None,
    recipe: Recipe = None,
    split: Annotated[Literal["train", "val", "test", "all"], Option()] = "test",
    pixels: Pixels = None,
    form: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Score a model with the integer arithmetic of the device."""
    from tinyseg.report.formats import evaluation_as_text

    result = tinyseg.evaluate_model(model, data, split, pixels, recipe=recipe)
    print(
        f"{json.dumps(result.as_dict(), indent=2)}\n" if form == "json" else evaluation_as_text(result),
        end="",
    )
    result.require_pass()


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option("-o", "--out", metavar="DIR")] = Path("build/onnx"),
    data: Annotated[Path | None, Option(metavar="DIR", help="Images on which to compare the masks.")] = None,
    recipe: Recipe = None,
) -> None:
    """Write a model as ONNX: float, int8, and int8 for TensorRT."""
    for each in tinyseg.export_model(model, out, data=data, recipe=recipe):
        same = (
            ""
            if each.agreement is None
            else f" It gives the device's class on {each.agreement:.2f}% of pixels."
        )
        print(f"Wrote {each.path}, checked in ONNX Runtime.{same}")


@app.command()
def boards() -> None:
    """List the boards."""
    from tinyseg.report.formats import text_table
    from tinyseg.report.tables import boards_table

    print(text_table(boards_table(tinyseg.list_boards())))


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="tinyseg")
    except tinyseg.TinysegError as error:
        sys.stdout.flush()
        print(f"tinyseg: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
