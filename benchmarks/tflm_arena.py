"""Compares the arena predicted for TFLite Micro with the smallest in which the real library starts.

    TFLM_ROOT=... python -m benchmarks.tflm_arena 'build/{core}/libtensorflow-microlite.a' [FOLDER]

Each model first runs in exactly the predicted arena, and must give the oracle's bytes. The arena then shrinks
until AllocateTensors fails. The same is done for the two arenas of a plan that is split over banks.
Exits 1 if a prediction is too small, or if one arena is more than 3% too large.
"""

from __future__ import annotations

from pathlib import Path

from benchmarks.common import markdown_table, read_models, run_command
from benchmarks.random_graphs import random_graph
from benchmarks.tflm_library import Library, library_parser, open_libraries
from tinyseg.errors import GateError
from tinyseg.graph import Graph

MOST_EXCESS = 0.03


def arena_excess(library: Library, graph: Graph) -> tuple[int, float, float]:
    """The predicted bytes, and the share by which they exceed the smallest: in one piece, and in two."""
    plan = library.plan(graph)
    whole, split = plan.arena.total_bytes, (plan.arena.persistent_bytes, plan.arena.activation_bytes)
    library.count_plan(plan)
    apart = sum(library.smallest(plan.flatbuffer, split, which) for which in (0, 1))
    return whole, whole / library.smallest(plan.flatbuffer, [whole]) - 1, sum(split) / apart - 1


def main() -> None:
    parser = library_parser(__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of .tflite files")
    parser.add_argument("--random", type=int, default=20, help="how many random graphs")
    arguments = parser.parse_args()
    groups = {f"`{m.name}`": [m.graph] for m in (read_models(arguments.folder) if arguments.folder else ())}
    if arguments.random:
        groups[f"{arguments.random} random graphs"] = list(map(random_graph, range(arguments.random)))
    rows, worst = [], 0.0
    with open_libraries(arguments) as libraries:
        for name, graphs in groups.items():
            rows.append([name])
            for library in libraries:
                sizes, whole, split = zip(*(arena_excess(library, graph) for graph in graphs), strict=True)
                span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
                rows[-1].append(f"{span}: +{max(whole):.2%} (+{max(split):.2%})")
                worst = max(worst, *whole)
    print("Predicted bytes: the largest excess in one piece (and in two)\n")
    print(markdown_table(["Model", *(library.core.name for library in libraries)], rows))
    if worst > MOST_EXCESS:
        raise GateError(f"An arena is {worst:.1%} too large.")


if __name__ == "__main__":
    run_command(main)
