"""The self-test must catch a library that misbehaves. saboteur.c stands in for the native runtime."""

import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import GraphBuilder

from tinyseg.board import CORES, load_board
from tinyseg.emit.expected import expect
from tinyseg.emit.project import render_project
from tinyseg.errors import GateError
from tinyseg.plan.budget import Options, make_budget
from tinyseg.target import harness as harness_module
from tinyseg.target.build import open_workshop
from tinyseg.target.emulator import qemu_command
from tinyseg.target.harness import Harness, Probe, Request
from tinyseg.target.selftest import check_runtime

SABOTEUR = Path(__file__).with_name("saboteur.c").read_bytes()
TRICKS = re.findall(r"\w+", re.search(r"enum {(.*?)}", SABOTEUR.decode(), re.DOTALL)[1])


def with_footprint(budget, **changes):
    plan = SimpleNamespace(footprint=replace(budget.footprint, **changes), logits=budget.plan.logits)
    return replace(budget, plan=plan)


@contextmanager
def sabotaged(core=None):
    net = GraphBuilder((4, 4, 2))
    board = load_board("stm32f4").model_copy(update={"core_name": core or "cortex-m4"})
    budget = make_budget(
        net.graph(net.relu(net.input, net.input.quantization)), None, board, "native", Options("logits")
    )
    files = dict(render_project([budget], "none").files)
    for name in files:
        if re.fullmatch(r"native/.*\.[cS]", name) and "self_test" not in name:
            files[name] = files[name] + SABOTEUR if "checksum" in name else b""
    with open_workshop(files) as workshop:
        if core:
            workshop.build_for_core(board.core, ["native"], with_demo=False)
        yield workshop, with_footprint(budget, flash_bytes=4096, stack_bytes=256)


def image(trick, argument=7):
    return np.resize(np.array([TRICKS.index(trick), argument], np.int8), (4, 4, 2))


def emulated(workshop, budget):
    return Harness(
        qemu_command(budget.board.core, workshop.harness_elf("native")), budget.job.graph, "logits", 1
    )


@pytest.fixture(scope="module")
def on_m7():
    with sabotaged("cortex-m7") as built:
        yield built


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("trick", "complaint"),
    [
        ("WRONG_OUTPUT", "1 of 32 outputs differ"),
        ("WRONG_LOGITS", "checksum of the logits"),
        ("CHANGE_IMAGE", "changed the image"),
        ("OVERRUN", "wrote outside its buffers"),
        ("TRUST_RAM", "outputs differ"),
        ("DEEP_STACK", "bytes of stack, and the budget predicted 256"),
        ("WRITE_CODE", "FAULT: exception 3 at address 0x600"),
        ("WRITE_NULL", "FAULT: exception 3"),
        ("REFUSE", "returned an error"),
    ],
)
def test_misbehaviour_fails(on_m7, trick, complaint):
    workshop, budget = on_m7
    verdict = check_runtime(workshop, budget, expect(budget, image(trick)))
    assert verdict.failed and not verdict.verified
    assert complaint in verdict.note


@pytest.mark.emulator
def test_good_behaviour_passes_unless_the_budget_was_too_low(on_m7):
    workshop, budget = on_m7
    expected = expect(budget, image("BEHAVE"))
    verdict = check_runtime(workshop, budget, expected)
    assert verdict.verified and not verdict.failed
    assert 0 < verdict.stack_bytes < 128
    low = with_footprint(budget, flash_bytes=verdict.linked_flash_bytes - 1)
    assert "bytes of flash, and the budget predicted" in check_runtime(workshop, low, expected).note


@pytest.mark.emulator
def test_a_hang_ends_with_a_message(on_m7, monkeypatch):
    monkeypatch.setattr(harness_module, "_START_SECONDS", 0)
    with pytest.raises(GateError, match="hangs"):
        emulated(*on_m7).run([Request(image("HANG"))])


@pytest.mark.emulator
def test_the_count_goes_past_where_systick_would_wrap(on_m7):
    (result,) = emulated(*on_m7).run([Request(image("COUNT", 90))])
    assert result.instructions == pytest.approx(720_000_000, abs=500)


@pytest.mark.emulator
@pytest.mark.parametrize("core", CORES)
def test_each_core_counts_instructions_and_protects_its_code(core):
    with sabotaged(core) as built:
        (result,) = emulated(*built).run([Request(image("COUNT", 2), Probe.PROFILE)])
        assert result.instructions == pytest.approx(16_000_000, abs=500)
        assert result.layer_instructions[0] == pytest.approx(16_000_000, abs=500)
        for trick in ("WRITE_CODE", "WRITE_NULL"):
            with pytest.raises(GateError, match="FAULT"):
                emulated(*built).run([Request(image(trick))])


def test_the_sanitizer_sees_one_byte_past_a_block():
    with sabotaged() as (workshop, budget):
        harness = Harness((str(workshop.build_for_host(sanitize=True)),), budget.job.graph, "logits")
        assert np.array_equal(harness.run([Request(image("BEHAVE"))])[0].output[0], image("BEHAVE"))
        with pytest.raises(GateError, match="heap-buffer-overflow"):
            harness.run([Request(image("OVERRUN"))])
