"""The library as a guest: at any optimisation, under interrupts, beside a second instance of itself."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from graphs import noise, small_unet
from test_native_operators import every_larger_form, operator_graphs  # noqa: F401

from benchmarks.bundle import bundle
from tinyseg.emit.project import render_project
from tinyseg.graph.mask import to_mask
from tinyseg.graph.oracle import oracle
from tinyseg.plan.budget import Options, make_budget
from tinyseg.target.bench import board_with
from tinyseg.target.build import open_workshop
from tinyseg.target.emulator import qemu_command
from tinyseg.target.harness import Harness, Probe, Request

pytestmark = [pytest.mark.emulator, pytest.mark.usefixtures("every_larger_form")]

RENAMES = b"#define main harness_main\n#define platform_ticks_in start_disturbing\n"
INTERRUPTED = Path(__file__).with_name("interrupted.c").read_bytes()
# All that the library may take from the toolchain.
FROM_OUTSIDE = re.compile(r"mem(cpy|set|move)|__aeabi_\w+|__gnu_thumb1_case_\w+|__clzsi2")


@cache
def project(core, output):
    """Logits come from every operator, and a mask from a small network."""
    graph = small_unet() if output == "mask" else bundle(list(operator_graphs().values()))
    budget = make_budget(graph, None, board_with(core), "native", Options(output, "speed", rows=True))
    return budget, render_project([budget], "none").files


def check_guest(core, level, output, folder):
    budget, generated = project(core, output)
    graph, files = budget.job.graph, dict(generated)
    assert files["app/firmware.cmake"].count(b"-O2") == 1
    files["app/firmware.cmake"] = files["app/firmware.cmake"].replace(b"-O2", level.encode())
    images = [noise(graph), noise(graph, 1)]
    requests = [*map(Request, images, (Probe.CONFIDENCE if output == "mask" else Probe.NONE, Probe.ROWS))]
    with open_workshop(files, strict=True, folder=folder) as workshop:
        harness = workshop.folder / "selftest/harness.c"
        harness.write_bytes(RENAMES + harness.read_bytes() + INTERRUPTED)
        workshop.build_for_core(budget.board.core, ["native"], with_demo=False)
        command = qemu_command(budget.board.core, workshop.harness_elf("native"))
        calm = Harness(command, graph, output).run([requests[0], Request(images[0], Probe.SELF_TEST)])
        # Enough interrupts for the second instance to finish a frame, at 40 instructions a tick or fewer.
        interval = calm[0].instructions // 40 // max(3 * len(budget.plan.linked.steps), 2000)
        disturbed = Harness(command, graph, output, max(interval, 1)).run(requests)
        check_objects(sorted(workshop.folder.glob("build/project/CMakeFiles/tinyseg_native.dir/**/*.o*")))
    for image, result in zip((images[0], *images), (calm[0], *disturbed), strict=True):
        values = oracle(graph)(image)
        assert np.array_equal(result.output, to_mask(graph.output, values) if output == "mask" else values)
    assert np.array_equal(calm[0].confidence, disturbed[0].confidence)
    bounds = re.findall(rb"define TINYSEG_STACK_BYTES (\d+)", files["native/tinyseg_config.h"])
    assert max(result.stack_bytes for result in calm) <= int(bounds[level == "-O0"])


def check_objects(paths):
    defined, wanted = set(), set()
    for path in (path for path in paths if path.suffix != ".d"):
        with path.open("rb") as file:
            elf = ELFFile(file)
            writable = [
                s.name for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_WRITE and s["sh_size"]
            ]
            assert not writable, f"{path.name} has {writable}"
            for symbol in elf.get_section_by_name(".symtab").iter_symbols():
                assert symbol["st_shndx"] != "SHN_COMMON"
                (wanted if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
    assert {"tinyseg_run", "tinyseg_rows_work", "ts_conv"} <= defined
    assert [name for name in wanted - defined if name and not FROM_OUTSIDE.fullmatch(name)] == []


@pytest.mark.parametrize(
    ("core", "level"),
    [("cortex-m7", "-O0"), ("cortex-m7", "-Os"), ("cortex-m7", "-O2"), ("cortex-m55", "-O0")],
)
def test_the_same_bytes(core, level, tmp_path):
    for output in ("logits", "mask"):
        check_guest(core, level, output, tmp_path)
