"""Shows how far TFLite Micro's `instructions_estimate` is from the instructions counted in the emulator.

    TFLM_ROOT=... python -m benchmarks.tflm_estimates 'build/{core}/libtensorflow-microlite.a' FOLDER...

Each cell has the millions that the planned model's operators took, and the error of their estimate.
"""

from __future__ import annotations

from pathlib import Path

from benchmarks.common import markdown_table, read_models, run_command
from benchmarks.random_graphs import random_graph
from benchmarks.tflm_library import Library, library_parser, open_libraries
from tinyseg.graph import Graph
from tinyseg.plan.tflm_costs import estimate

_RANDOM_GRAPHS = 20


def count_and_error(library: Library, graph: Graph) -> tuple[int, float]:
    plan = library.plan(graph)
    counted = sum(library.count_plan(plan))
    return counted, (estimate(plan.graph.nodes, library.core) or 0) / counted - 1


def main() -> None:
    parser = library_parser(__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="of .tflite files")
    arguments = parser.parse_args()
    with open_libraries(arguments) as libraries:
        rows = []
        for model in (model for folder in arguments.folders for model in read_models(folder)):
            results = (count_and_error(library, model.graph) for library in libraries)
            rows.append(
                [f"`{model.name}`", *(f"{count / 1e6:.1f}: {error:+.1%}" for count, error in results)]
            )
        graphs = list(map(random_graph, range(_RANDOM_GRAPHS)))
        errors = ([count_and_error(library, graph)[1] for graph in graphs] for library in libraries)
        rows.append(
            [f"{len(graphs)} random graphs", *(f"{min(each):+.1%} to {max(each):+.1%}" for each in errors)]
        )
    print(markdown_table(["Model", *(library.core.name for library in libraries)], rows))


if __name__ == "__main__":
    run_command(main)
