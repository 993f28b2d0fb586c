"""The HTML report in a real browser, and the Markdown one through a real parser."""

import html
import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graphs import GraphBuilder
from markdown_it import MarkdownIt
from test_convert import HOSTILE_NAME
from test_data import save, scene
from test_gates import stages  # noqa: F401

import tinyseg
from tinyseg.graph.tflite import serialize_tflite

# The page goes in a frame of each size and colour scheme, and this script measures what the browser made.
PROBE = """<!doctype html><meta charset="utf-8"><body>{frames}<script>
onload = () => {{
  const results = [...document.querySelectorAll("iframe")].map(frame => {{
    const page = frame.contentDocument, view = frame.contentWindow;
    const all = selector => [...page.querySelectorAll(selector)];
    const width = element => element.getBoundingClientRect().width;
    all("details").forEach(each => each.open = true);
    const {{color, backgroundColor}} = view.getComputedStyle(page.body);
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      colours: [color, backgroundColor].map(each => Number(each.match(/\\d+/)[0])),
      headings: all("h2").map(each => each.innerText),
      text: page.body.innerText,
      images: all("img").map(each => each.naturalWidth),
      captions: all("figcaption").map(each => each.innerText),
      foreign: all("script, [href], [src]:not([src^='data:'])").length,
      banks: all("#banks .bar").map(
        bar => [...bar.children].reduce((sum, i) => sum + width(i), 0) / width(bar)),
      peaks: all("svg.columns").map(svg => Math.max(...[...svg.children].map(
        rect => rect.getBoundingClientRect().height)) / svg.clientHeight),
    }};
  }});
  document.body.textContent = JSON.stringify(results);
}};
</script>"""


def in_browser(page):
    """Narrow and dark, then wide and light."""
    frames = "".join(
        f'<iframe style="width:{width}px;color-scheme:{scheme}" srcdoc="{html.escape(page)}"></iframe>'
        for width, scheme in ((340, "dark"), (1280, "light"))
    )
    (probe := Path("probe.html").absolute()).write_text(PROBE.format(frames=frames), encoding="utf-8")
    offline = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")
    flags = (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={probe.parent}/profile",
        *offline,
    )
    done = subprocess.run(
        ["chromium", *flags, "--dump-dom", probe.as_uri()], capture_output=True, timeout=180
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]))


@pytest.mark.needs("chromium")
def test_the_page_shows_each_part_at_any_width_and_loads_nothing(cli, stages):  # noqa: F811
    cli("train")
    lock = json.loads(Path("tinyseg.lock.json").read_text())
    spoiled = max(name for name, split in lock["splits"].items() if split == "val")
    save(Path("data/masks", f"{Path(spoiled).name}.png"), np.full_like(scene(0), 2))
    report = tinyseg.convert_model(board="stm32f4", build=False)
    dark, light = in_browser(tinyseg.format_report(replace(report, model=HOSTILE_NAME * 3), "html"))
    assert (
        dark["colours"][0] > 200 > 50 > dark["colours"][1]
        and light["colours"][0] < 50 < 200 < light["colours"][1]
    )
    for seen in (dark, light):
        assert seen["headings"] == [
            "Use by bank",
            "Memory over time",
            "Cost by layer",
            "Scores",
            "Sample masks",
        ]
        assert (seen["overflow"], seen["foreign"]) == (0, 0) and "STM32F407VG" in seen["text"]
        assert HOSTILE_NAME.replace("\n", " ") in seen["text"] and "<first>" in seen["text"]
        assert seen["images"] and all(seen["images"]) and seen["captions"][0].startswith(f"worst {spoiled}")
        assert seen["peaks"] == pytest.approx([1] * 4, abs=0.02)
    shares = [each.used / each.size for budget in report.budgets for each in report.memories(budget)]
    assert light["banks"] == pytest.approx(shares, abs=0.025)


def render_markdown(report):
    return (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(tinyseg.format_report(report, "markdown"))
    )


@pytest.mark.parametrize(
    "name",
    ["a|b\\|c", "``x` [a](b)", "<img/src=x>", "@someone #1", "www.example.com", "*a* _b_ ~~c~~", "`a` `b"],
)
def test_a_name_in_markdown_is_plain_text_or_code(tmp_path, name):
    net = GraphBuilder((8, 8, 1))
    graph = net.graph(net.conv(net.input, 2))
    graph = graph.substitute({graph.output: replace(graph.output, name=name)})
    (tmp_path / "m.tflite").write_bytes(serialize_tflite(graph))
    page = render_markdown(tinyseg.report_model(tmp_path / "m.tflite", "stm32h7", runtime="tflm"))
    cell = re.search(r"<td[^>]*>(.*)</td>\n<td[^>]*>CONV_2D", page)[1]
    assert html.unescape(re.sub("</?code>", "", cell)) in (name, name.replace("`a`", "a"))
    assert not re.sub("<code>.*?</code>", "", cell).strip()


def test_the_markdown_of_a_deep_model_fits_in_a_comment(tmp_path):
    net = GraphBuilder((4, 4, 1))
    x = net.input
    for _ in range(60):
        x = net.conv(x, 2, kernel=1)
    graph = net.graph(x)
    graph = graph.substitute({each: replace(each, name=each.name * 200) for each in graph.tensors})
    (tmp_path / "m.tflite").write_bytes(serialize_tflite(graph))
    assert (
        len(tinyseg.format_report(tinyseg.report_model(tmp_path / "m.tflite", "stm32h7"), "markdown"))
        < 10_000
    )
