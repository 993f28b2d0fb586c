"""Links a project for its board, and checks its library against the oracle and against its own budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from tinyseg.emit.expected import Expected, expect_frame
from tinyseg.emit.project import Project
from tinyseg.errors import GateError
from tinyseg.graph.oracle import HAS_TFLITE_MICRO
from tinyseg.plan.budget import Budget, Runtime
from tinyseg.target.build import LibrarySize, Workshop, open_workshop
from tinyseg.target.emulator import qemu_command
from tinyseg.target.harness import Harness, Probe, Request, Result, TooLargeToEmulateError
from tinyseg.target.verdict import Verdict
from tinyseg.tools import HOST_COMPILER, QEMU, cross_tools, missing, missing_tflm

# A plain run gives the instructions and the stack. The second, in RAM dirtied anew, checks the logits.
# The third follows it without a new tinyseg_init, and counts the layers.
_RUNS = (Probe.NONE, Probe.CHECKSUM | Probe.MISALIGN, Probe.PROFILE | Probe.KEEP_WORKSPACE)
_NO_ORACLE = (
    "Not verified: this computer has no TFLite Micro wheel, and LiteRT rounds FULLY_CONNECTED differently. "
    "Convert on x86-64 Linux to verify it."
)


@dataclass(frozen=True)
class Checked:
    verdicts: Mapping[Runtime, Verdict]
    binaries: Mapping[str, bytes]
    """The demo for the board, of each runtime that linked and did not fail."""


def check_project(project: Project, budgets: Sequence[Budget]) -> Checked:
    """Goes as far as the installed tools allow. Each verdict says how far that was."""
    board, runtimes = project.description.board, [budget.runtime for budget in budgets]
    linkable = [runtime for runtime in runtimes if board.core.machine and not _missing_to_link(runtime)]
    with open_workshop(project.files) as workshop:
        if linkable:
            workshop.build_for_core(board.core, linkable, board.has_demo)
        with ThreadPoolExecutor() as pool:
            checks = pool.map(
                lambda each: check_runtime(workshop, each, project.expected[each.runtime]), budgets
            )
            verdicts = dict(zip(runtimes, checks, strict=True))
        with_demo = linkable if board.has_demo else []
        good = (workshop.demo_binaries(runtime) for runtime in with_demo if not verdicts[runtime].failed)
        return Checked(verdicts, {name: content for files in good for name, content in files.items()})


def _missing_to_link(runtime: Runtime) -> str | None:
    return missing(cross_tools()) or (missing_tflm() if runtime == "tflm" else None)


def check_runtime(workshop: Workshop, budget: Budget, expected: Expected) -> Verdict:
    """The workshop has already built what the installed tools can."""
    is_linked = budget.board.core.machine and not _missing_to_link(budget.runtime)
    size = workshop.library_size(budget.runtime) if is_linked else None
    try:
        if size:
            _require_none(_oversize(budget, size))
        if size and QEMU.is_installed:
            verdict = _check_on_emulator(workshop, budget, expected)
        else:
            verdict = _check_without_emulator(workshop, budget, expected, linked=size is not None)
    except GateError as error:
        verdict = Verdict(f"The self-test failed. {error}", failed=True)
    return replace(verdict, linked_flash_bytes=size.flash_bytes if size else None)


def _check_on_emulator(workshop: Workshop, budget: Budget, expected: Expected) -> Verdict:
    core = budget.board.core
    try:
        results = _exercise(qemu_command(core, workshop.harness_elf(budget.runtime)), budget, expected)
    except TooLargeToEmulateError:
        sentence = "Linked, but not emulated: its buffers are too large for the emulator."
        return _check_on_host(workshop, budget, expected, [sentence])
    plain, _, profiled, *self_tested = results
    deepest = max(result.stack_bytes for result in (plain, *self_tested))
    _require_none(_over("stack", deepest, budget.footprint.stack_bytes))
    passed = f"Linked. Its bytes equal the oracle's on an emulated {core.name}."
    return Verdict(
        passed if _has_oracle(budget) else _NO_ORACLE,
        verified=_has_oracle(budget),
        instructions=plain.instructions,
        stack_bytes=plain.stack_bytes,
        layer_instructions=profiled.layer_instructions if any(profiled.layer_instructions) else None,
        call_instructions=plain.call_instructions if budget.job.rows else None,
    )


def _check_without_emulator(workshop: Workshop, budget: Budget, expected: Expected, linked: bool) -> Verdict:
    sentences = ["Linked, but not emulated." if linked else "Not linked.", missing([*cross_tools(), QEMU])]
    if not budget.board.core.machine:
        sentences = [f"Not linked: tinyseg has no compiler for the {budget.board.core.name}."]
    elif budget.runtime == "tflm":
        sentences.append(missing_tflm())
    return _check_on_host(workshop, budget, expected, sentences)


def _check_on_host(
    workshop: Workshop, budget: Budget, expected: Expected, sentences: list[str | None]
) -> Verdict:
    if budget.runtime == "native" and HOST_COMPILER.is_installed and _has_oracle(budget):
        _exercise((str(workshop.build_for_host()),), budget, expected)
        sentences.append("Built with the host's compiler, its bytes equal the oracle's.")
    return Verdict(" ".join(filter(None, sentences)))


def _exercise(command: tuple[str, ...], budget: Budget, expected: Expected) -> list[Result]:
    """The runs, from any camera's frame and in the project's mode. Then the library's own self-test."""
    job = budget.job
    harness = Harness(command, job.graph, job.output, len(budget.footprint.layers))
    image, mode = expected.image, Probe.ROWS if job.rows else Probe.NONE
    if job.camera:
        image, mode = job.camera.capture(image, is_cropped=True), mode | Probe.FRAME
        expected = expect_frame(budget, image)
    # The profile is of the whole call, so that a project in rows mode has that checked too.
    modes = (mode, mode, mode & ~Probe.ROWS)
    results = harness.run([Request(image, probe | each) for probe, each in zip(_RUNS, modes, strict=True)])
    if not _has_oracle(budget):
        return results
    _require_none(_mismatches(results, expected))
    return [*results, *harness.run([Request(expected.image, Probe.SELF_TEST)])]


def _has_oracle(budget: Budget) -> bool:
    return HAS_TFLITE_MICRO or all(node.op != "FULLY_CONNECTED" for node in budget.job.graph.nodes)


def _mismatches(results: Sequence[Result], expected: Expected) -> Iterator[str]:
    for number, (probe, result) in enumerate(zip(_RUNS, results, strict=True), 1):
        if wrong := np.count_nonzero(result.output != expected.output):
            yield f"In run {number}, {wrong:,} of {expected.output.size:,} outputs differ from the oracle's."
        if Probe.CHECKSUM in probe and result.logits_checksum != expected.logits_checksum:
            yield "The checksum of the logits differs from the oracle's."


def _oversize(budget: Budget, size: LibrarySize) -> Iterator[str]:
    yield from _over("flash", size.flash_bytes, budget.footprint.flash_bytes)
    yield from _over("static RAM", size.state_bytes, budget.footprint.state_bytes)


def _over(what: str, measured: int, predicted: int) -> Iterator[str]:
    if measured > predicted:
        yield f"It takes {measured:,} bytes of {what}, and the budget predicted {predicted:,}."


def _require_none(complaints: Iterator[str]) -> None:
    if complaint := next(complaints, None):
        raise GateError(complaint)
