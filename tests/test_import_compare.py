"""What the comparison with the source lets pass, and what it must not."""

import numpy as np
import pytest

from tinyseg.errors import GateError
from tinyseg.graph import Graph, Tensor
from tinyseg.graph.passes import copy_of
from tinyseg.importers import Imported
from tinyseg.importers.compare import require_match

IMAGE = np.random.default_rng(0).random((4, 4, 1), np.float32)
BLANK = np.zeros_like(IMAGE)
# An input, and the source's outputs for it as it is and nudged. The import copies its input.
CASES = {
    "right": (IMAGE, IMAGE, IMAGE),
    "blank": (BLANK, BLANK, BLANK),
    "wrong": (IMAGE, 1.02 * IMAGE, 1.02 * IMAGE),
    "wrong and huge": (1e6 * IMAGE, IMAGE, IMAGE),
    "not a number": (np.nan * IMAGE, IMAGE, -IMAGE),
    "within its wobble": (IMAGE, 1.01 * IMAGE, 1.03 * IMAGE),
    "beyond its wobble": (IMAGE, 1.2 * IMAGE, 1.22 * IMAGE),
    "chaotic": (IMAGE, 2 * IMAGE, -IMAGE),
}


def compare(names):
    source, output = (Tensor(name, (1, *IMAGE.shape), "float32") for name in ("in", "out"))
    inputs, outputs, nudged = (np.array([CASES[name][part] for name in names]) for part in range(3))
    copy = Imported(Graph((copy_of(source, output),), source, output))
    require_match(copy, inputs, outputs, lambda: nudged, "")


@pytest.mark.parametrize("fault", ["wrong", "wrong and huge", "not a number", "beyond its wobble"])
def test_one_wrong_input_fails_among_any_others(fault):
    passing = ["right", "chaotic", "within its wobble", "blank"]
    compare(passing)
    for names in ([*passing, fault], [fault, *passing]):
        with pytest.raises(GateError, match="differs from its source"):
            compare(names)


@pytest.mark.parametrize("names", [[], ["chaotic"], ["chaotic", "blank"]])
def test_import_with_no_telling_input_fails(names):
    with pytest.raises(GateError, match="cannot be checked"):
        compare(names)
