"""The benchmark of the commands' time and memory."""

import pytest

from benchmarks.scaling import deep_unet, measure
from tinyseg.errors import TinysegError


def test_the_network_has_the_depth_and_the_size_that_were_asked_for():
    graph = deep_unet(20, 48, 64)
    assert (len(graph.nodes), graph.input.shape, graph.output.shape) == (20, (1, 48, 64, 3), (1, 48, 64, 2))


def test_the_memory_is_the_commands_own():
    idle, busy = (measure(("-c", code), runs=1).megabytes for code in ("pass", "b'x' * 2**27"))
    assert busy - idle == pytest.approx(128, abs=16)
    with pytest.raises(TinysegError, match="This failed"):
        measure(("-c", "raise SystemExit(2)"), runs=1)
