"""The manual's links lead somewhere, and its commands, files and programs work as they are printed."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from typer.main import get_command

from tinyseg.board import load_board
from tinyseg.cli import app
from tinyseg.recipe import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for path in ROOT.glob(pattern)
)


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def links(page):
    spans = [span for token in tokens(page) for span in token.children or ()]
    return [
        span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")
    ]


def anchors(page):
    """The names that GitHub gives to the headings."""
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def blocks(page, language=None):
    fences = [token for token in tokens(page) if token.type == "fence"]
    return [fence.content for fence in fences if language in (None, fence.info)]


def commands(page):
    """The arguments of each `tinyseg` line in the page's code blocks."""
    text = "".join(blocks(page)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?tinyseg (.*)", text, re.M)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        url = urlsplit(link)
        if not url.scheme:
            target = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
            assert target.exists(), link
            assert not url.fragment or url.fragment in anchors(target), link


def test_readme_lists_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= set(links("README.md"))


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page)], ids=" ".join)
def test_command_parses(line):
    name, *arguments = line
    get_command(app).commands[name].make_context(name, arguments)


def test_every_option_is_in_the_manual():
    manual = "".join((ROOT / page).read_text(encoding="utf-8") for page in PAGES if page.startswith("docs/"))
    written = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", manual))
    for name, command in get_command(app).commands.items():
        for option in command.params:
            assert option.param_type_name != "option" or written & set(option.opts), (name, option.opts)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_recipes_and_board_files_load(page, tmp_path):
    path = tmp_path / "example.toml"
    for text in blocks(page, "toml"):
        path.write_text(text, encoding="utf-8")
        (load_board if text.startswith("format =") else load_recipe)(path)


@pytest.fixture
def example(cli):
    """A user's folder with the example model, and the inputs that the manual names."""
    shutil.copy(ROOT / "examples/hc18/model.tflite", "model.tflite")
    pixels = np.random.default_rng(0).integers(0, 256, (96, 144), np.uint8)
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/one.png"):
        Image.fromarray(pixels).save(name)
    np.save("input.npy", (pixels ^ 0x80).view(np.int8)[None, ..., None])


def follow(cli, page, name):
    """Runs the page's lines for one command."""
    lines = [line for line in commands(page) if line[0] == name]
    assert lines
    for line in lines:
        done = cli(*line)
        assert done.status == 0, (line, done.err)


def test_reports_run(cli, example):
    follow(cli, "docs/report.md", "report")
    assert "<html" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.emulator
def test_python_example_builds_what_run_takes(cli, example):
    (program,) = blocks("docs/commands.md", "python")
    exec(program, {})
    follow(cli, "docs/commands.md", "run")
    assert Image.open("mask.png").size == Image.open("masks/one.png").size == (144, 96)
    assert np.array_equal(np.load("output.npy")[0], Image.open("masks/one.png"))


@pytest.mark.emulator
def test_library_is_written_and_gated(cli, unet_file):
    unet_file.rename("model.tflite")
    follow(cli, "docs/library.md", "convert")
    assert Path("model/banks.ld").exists() and Path("modules/tinyseg/zephyr/module.yml").exists()
    for line in commands("docs/library.md"):
        assert cli(*line, "--check").status == 0
