"""Layer, class, file and board names stay text in everything that tinyseg writes or runs."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from test_convert import boot, snapshot
from test_data import save, scene

from tinyseg.graph.tflite import serialize_tflite

# Whatever takes a part of it for code then fails, or makes the file `ran`.
TEXT = "a\"' */ #error x /*??/\n#error y\n<script>|`touch ran` $(touch ran) ${X};)]] é\\"
FILE = TEXT.replace("/", "")


@pytest.fixture
def arguments(cli, unet, board_file):
    names = {each: replace(each, name=f"{TEXT}{index}") for index, each in enumerate(unet.tensors)}
    Path(f"{FILE}.tflite").write_bytes(serialize_tflite(unet.substitute(names)))
    board = board_file("256K", name=FILE)
    keys = "".join(f"{key} = {json.dumps(TEXT)}\n" for key in ("part", "source", "console"))
    board.write_text(keys + board.read_text())
    for number in range(10):
        save(Path(FILE, "images", f"{FILE}{number}.png"), scene(number))
        save(Path(FILE, "masks", f"{FILE}{number}.png"), scene(number) % 3)
    Path("r.toml").write_text(f"data.classes = {json.dumps([f'{TEXT}{number}' for number in range(3)])}")
    return f"{FILE}.tflite", "--board", board, "-c", "r.toml"


def require_text(files):
    """In all but C comments and JSON strings, the parts that would act must be gone."""
    for path, content in files.items():
        if path.suffix in (".txt", ".cmake", ".ld", ".yml", ".properties", ".S", ".h", ".c", ".cc"):
            assert b"\n#error y" not in content, path
        if path.suffix in (".txt", ".cmake"):
            assert b"${X}" not in b"".join(line.partition(b"#")[0] for line in content.splitlines()), path
        if path.suffix == ".json":
            json.loads(content)


@pytest.mark.emulator
def test_from_the_model_to_a_booted_firmware_and_its_reports(cli, arguments):
    outcome = cli("convert", *arguments, "--data", FILE)
    assert outcome.status == 0 and "\n#error" not in outcome.out.replace(FILE, ""), outcome.err
    folder = Path("build", FILE)
    require_text(snapshot(folder))
    report = json.loads((folder / "report.json").read_text())
    assert report["part"] == TEXT and report["runtimes"]["native"]["verified"]
    assert "tinyseg: PASS" in boot(folder.absolute() / "native.elf", "cortex-m4").stderr
    page = (folder / "report.html").read_text()
    assert "Sample masks" in page and "&lt;script&gt;" in page and "<script" not in page

    flags = ("--baseline", folder / "report.json", "--ram-limit", "1K", "--format", "markdown")
    rendered = MarkdownIt("commonmark").enable("table").render(cli("report", *arguments, *flags).out)
    assert "&lt;script&gt;|" in rendered and "<script" not in rendered and "<h1" not in rendered

    assert cli("convert", *arguments, "--check").status == 0
    assert cli("run", folder, Path(FILE, "images"), "-o", f"masks {FILE}").status == 0
    assert len(list(Path(f"masks {FILE}").glob("*.png"))) == 10
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize("package", ["cmake", "zephyr", "esp-idf", "arduino"])
def test_in_each_package(cli, arguments, package):
    flags = ("--library",) if package == "cmake" else ("--package", package)
    outcome = cli(
        "convert", *arguments, "--data", FILE, "--runtime", "native", "--no-build", "-o", "out", *flags
    )
    assert outcome.status == 0, outcome.err
    require_text(snapshot("out"))
    header = next(Path("out").rglob("tinyseg.h"))
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", header], check=True)
    assert cli("convert", *arguments, "--runtime", "native", "-o", "out", *flags, "--check").status == 0
