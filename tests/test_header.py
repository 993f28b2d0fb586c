"""What the header says, and two libraries in one program. two_models.c has the checks that are made in C."""

import hashlib
import re
import subprocess
from pathlib import Path

import pytest
from graphs import small_unet

from tinyseg.board import load_board
from tinyseg.camera import parse_camera
from tinyseg.emit.naming import Label
from tinyseg.emit.project import render_project
from tinyseg.errors import TinysegError
from tinyseg.graph.pixels import pixel_table
from tinyseg.plan.budget import Options, make_budget

ROAD = Label("road", ("background", "Zebra crossing */ ??/", "count"), b"the model's file")
PROGRAM = Path(__file__).with_name("two_models.c")
CMAKE = f"""cmake_minimum_required(VERSION 3.20)
project(user C)
add_subdirectory(whole)
add_subdirectory(road)
add_executable(user "{PROGRAM.as_posix()}")
target_compile_options(user PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror)
target_link_libraries(user PRIVATE tinyseg_native road_native)
"""


def project_files(graph, board, label, **options):
    budget = make_budget(
        graph, pixel_table(graph.input, None), load_board(board), "native", Options(**options)
    )
    return render_project([budget], None, label=label).files


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.needs("cmake")
def test_two_models_in_one_program(tmp_path, board_file):
    camera = parse_camera("64x48,rgb565le,crop=50x37+6+3")
    projects = {
        "whole": project_files(small_unet((32, 48, 1), 2), board_file("7K", "64K"), Label()),
        "road": project_files(small_unet((16, 20, 3), seed=1), "stm32h7", ROAD, rows=True, camera=camera),
    }
    for folder, files in projects.items():
        for name, content in files.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(content.replace(b"-O2", b"-O0"))
    whole, road = ({name for name in files if name.startswith("native/")} for files in projects.values())
    assert not whole & road

    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    run("cmake", "-B", "build", folder=tmp_path)
    run("cmake", "--build", "build", folder=tmp_path)
    assert run("build/user", folder=tmp_path).split() == [hashlib.sha256(ROAD.model).hexdigest(), "0", "0"]
    symbols = run("nm", "-g", "--defined-only", "build/road/libroad_native.a", folder=tmp_path)
    assert {name.split("_")[0] for name in re.findall(r" [A-Z] _?(\w+)", symbols)} == {"road"}

    # One weight is damaged, as by a bad write to flash.
    source = tmp_path / "road/native/road_model.c"
    source.write_text(re.sub(r"(_weights\[\] = {\s+)(-?\d+)", r"\g<1>\2 ^ 4096", source.read_text(), count=1))
    run("cmake", "--build", "build", folder=tmp_path)
    assert run("build/user", folder=tmp_path).split()[1:] == ["0", "3"]


@pytest.mark.emulator
def test_a_named_project_in_rows_mode_passes_its_self_test(cli, unet_file):
    outcome = cli("convert", unet_file, "--board", "stm32f4", "--rows", "--name", "road", "-o", "out")
    assert outcome.status == 0 and "bytes equal the oracle's" in outcome.out
    config = Path("out/native/road_config.h").read_text()
    assert (
        f'ROAD_MODEL_SHA256 "{hashlib.sha256(Path("out/model.tflite").read_bytes()).hexdigest()}"' in config
    )


@pytest.mark.parametrize(
    ("names", "identifiers"),
    [
        (("Straße", "côté-gauche", "2 lanes"), ["STRASSE", "COTE_GAUCHE", "2_LANES"]),
        (("道路", "", "1"), ["0", "1", "1_2"]),
        (("car", "Car", "car_1"), ["CAR", "CAR_1", "CAR_1_2"]),
        (("too", "few"), ["0", "1", "2"]),
    ],
)
def test_class_names_become_distinct_identifiers(names, identifiers):
    assert Label(classes=names).class_identifiers(3) == identifiers


@pytest.mark.parametrize(
    "name", ["", "Road", "2road", "a-b", "a__b", "road\n", "x" * 33, "math", "ts", "port", "tinyseg_a"]
)
def test_a_name_that_would_not_compile_is_refused(name):
    with pytest.raises(TinysegError, match="The name"):
        Label(name)
