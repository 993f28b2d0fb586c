"""A generated project compiles without a warning under GCC and Clang, and its header works from C++."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from graphs import small_unet

from tinyseg import convert_model
from tinyseg.board import load_board
from tinyseg.graph.tflite import serialize_tflite

STRICT = ("-Wall", "-Wextra", "-Werror")
CALLER = Path(__file__).with_name("caller.cpp")
# Between them: every port, every kind of kernel, and each option that changes the sources.
PROJECTS = {
    "stm32h7": {},
    "stm32f7": {"output": "logits", "pixels": "none"},
    "stm32f4": {"rows": True, "camera": "64x48,rgb565be"},
    "nrf52840": {"name": "road", "camera": "32x32,yuyv"},
    "corstone-300": {"goal": "speed"},
    "cortex-m0plus": {"rows": True},
}


def convert(folder, board, **options):
    model = folder / "unet.tflite"
    model.write_bytes(serialize_tflite(small_unet((16, 16, 3))))
    convert_model(model, board, out=folder / "project", build=False, runtime="native", **options)
    return folder / "project"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


@cache
def newlib_headers():
    rule = subprocess.check_output(
        ["arm-none-eabi-gcc", "-M", "-xc", "-"], input="#include <string.h>", text=True
    )
    return re.search(r"(\S+)/string\.h", rule)[1]


@pytest.mark.emulator
@pytest.mark.needs("clang")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", PROJECTS)
def test_the_library_and_the_demo_compile_without_a_warning(tmp_path, board_file, target, compiler):
    board = board_file("256K", core=target) if target.startswith("cortex") else target
    project = convert(tmp_path, board, **PROJECTS[target])
    command = {
        "gcc": ["arm-none-eabi-gcc"],
        "clang": ["clang", "--target=arm-none-eabi", "-isystem", newlib_headers()],
    }[compiler]
    command += [*load_board(board).core.flags, *STRICT, "-O2", "-Inative", "-Iapp", "-c"]
    run(*command, "-std=c99", *project.glob("*/*.c"), cwd=project)
    run(*command, *project.glob("*/*.S"), cwd=project)


@pytest.mark.needs("cc", "c++", "clang", "clang++")
@pytest.mark.parametrize(("c", "cpp"), [("cc", "c++"), ("clang", "clang++")])
def test_cpp_calls_the_library(tmp_path, c, cpp):
    project = convert(tmp_path, "stm32f4", rows=True, camera="64x48,rgb565be")
    run(c, "-std=c99", "-pedantic", *STRICT, "-c", *project.glob("native/*.c"), cwd=project)
    run(cpp, "-std=c++11", "-pedantic", *STRICT, "-Inative", CALLER, *project.glob("*.o"), cwd=project)
    run("./a.out", cwd=project)


@pytest.mark.needs("xtensa-lx106-elf-gcc")
def test_the_esp32s3s_flash_holds_for_the_xtensa_that_debian_has_a_compiler_for(tmp_path):
    project = convert(tmp_path, "esp32s3")
    # That chip has its routines for division and long multiplication in ROM.
    link = (
        "-nostdlib",
        "-Wl,--gc-sections,--entry=tinyseg_run,--unresolved-symbols=ignore-all",
        "-lc",
        "-lgcc",
    )
    flags = (*STRICT, "-std=c99", "-O2", "-mlongcalls", "-ffunction-sections", "-fdata-sections")
    run("xtensa-lx106-elf-gcc", *flags, *project.glob("native/*.c"), *link, cwd=project)
    with (project / "a.out").open("rb") as file:
        linked = sum(segment["p_filesz"] for segment in ELFFile(file).iter_segments("PT_LOAD"))
    predicted = json.loads((project / "report.json").read_text())["runtimes"]["native"]["flash_bytes"]
    assert predicted / 2 < linked <= predicted
