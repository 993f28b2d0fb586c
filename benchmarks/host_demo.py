"""The demo firmware as a program for this computer, under AddressSanitizer and UBSan."""

from __future__ import annotations

from pathlib import Path

from tinyseg.errors import TinysegError
from tinyseg.tools import HOST_COMPILER, execute

_APP = ("main.c", "console.c", "feed.c", "frames.c", "link.c", "test_image.c", "buffers_native.c")
_FLAGS = (
    "-O0",
    "-g",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
)
_WITHOUT_SECTIONS = "-Dsection(name)=used"
"""The sanitizer guards no variable that has a section of its own."""


def build_host_demo(project: Path) -> Path:
    sources = [*(Path("app", name) for name in _APP), Path(__file__).with_name("host_port.c")]
    sources += sorted(project.absolute().glob("native/**/*.c"))
    includes = ("-I", "app", "-I", "native")
    command = [HOST_COMPILER.program, *_FLAGS, _WITHOUT_SECTIONS, *includes, *map(str, sources), "-o", "demo"]
    if log := execute(command, project):
        raise TinysegError(f"The demo does not build:\n{log}")
    return project / "demo"
