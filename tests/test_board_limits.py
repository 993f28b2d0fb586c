"""A few cases of `python -m benchmarks.limits`, which tries every complete board with both runtimes."""

import pytest

from benchmarks.limits import MOST_SPARE, try_limit
from tinyseg.board import load_board


@pytest.mark.parametrize(
    ("board", "family"),
    [
        pytest.param("stm32f4", "tensors", marks=[pytest.mark.renode, pytest.mark.emulator]),
        pytest.param("corstone-300", "weights", marks=pytest.mark.emulator),
    ],
)
def test_the_largest_model_that_fits_runs_and_none_with_room_is_refused(board, family):
    outcome = try_limit(load_board(board), "native", family)
    assert outcome.runs, outcome.built.console
    assert outcome.spare < MOST_SPARE
    memories = outcome.accepted.banks if family == "tensors" else [outcome.accepted.flash]
    assert sum(memory.used for memory in memories) > 0.97 * sum(memory.size for memory in memories)
