"""Fixtures for all tests. Markers name the programs that a test needs: `emulator`, `renode`, `needs(...)`."""

import os
import sys
from dataclasses import dataclass

import pytest
from graphs import small_unet

from tinyseg.cli import main
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.tools import QEMU, RENODE, Tool, cross_tools, missing

_NEEDS = {"emulator": (*cross_tools(), QEMU), "renode": (*cross_tools(), RENODE)}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): needs these programs")
    for marker, tools in _NEEDS.items():
        config.addinivalue_line("markers", f"{marker}: needs {', '.join(tool.program for tool in tools)}")


def pytest_runtest_setup(item):
    needed = [tool for marker, tools in _NEEDS.items() if item.get_closest_marker(marker) for tool in tools]
    needed += [
        Tool(name, name, "see scripts/setup.sh for")
        for marker in item.iter_markers("needs")
        for name in marker.args
    ]
    if advice := missing(dict.fromkeys(needed)):
        (pytest.fail if os.environ.get("TINYSEG_REQUIRE_TOOLS") else pytest.skip)(advice)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `tinyseg ARGUMENTS...` in an empty folder, with no TFLite Micro library to link."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TFLM_LIBRARY", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tinyseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Outcome(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def unet():
    """16 x 20 grey pixels to three classes."""
    return small_unet()


@pytest.fixture
def unet_file(unet, tmp_path):
    path = tmp_path / "unet.tflite"
    path.write_bytes(serialize_tflite(unet))
    return path


@pytest.fixture
def board_file(tmp_path):
    """Writes a user's board file with RAM banks of the given sizes, and gives its path."""

    def write(*banks, flash="1M", core="cortex-m4", name="mine"):
        lines = [
            "format = 1",
            f'core = "{core}"',
            "clock_mhz = 80",
            f'flash = {{origin = 0, size = "{flash}"}}',
        ]
        for index, size in enumerate(banks):
            origin = 0x20000000 + index * 0x100000
            lines += ["[[ram]]", f'name = "BANK{index}"', f"origin = {origin}", f'size = "{size}"']
        path = tmp_path / f"{name}.toml"
        path.write_text("\n".join(lines))
        return path

    return write
