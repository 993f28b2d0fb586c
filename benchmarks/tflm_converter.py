"""Instructions on stock TFLite Micro: a network as TensorFlow's converter quantised it, and as we do.

    TFLM_ROOT=... python -m benchmarks.tflm_converter 'build/{core}/libtensorflow-microlite.a' MODEL

MODEL is an int8 .tflite file from the converter. Its weights go back to float, and then take the road of any
float model. The images are seeded noise, so the figures are of cost and not of accuracy.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from benchmarks.common import markdown_table, run_command
from benchmarks.tflm_library import library_parser, open_libraries
from tinyseg.graph import Graph
from tinyseg.graph.tflite import read_tflite, serialize_tflite
from tinyseg.importers.samples import noise_images
from tinyseg.importers.tflite import tidy
from tinyseg.quantize.integers import to_float, to_int8
from tinyseg.quantize.prepare import prepare
from tinyseg.train.batches import to_inputs

_IMAGES = 16


def requantized(theirs: Graph) -> Graph:
    graph = tidy(to_float(theirs)[0]).graph
    return to_int8(*prepare(graph, to_inputs(noise_images(_IMAGES, graph.input.hwc))))


def main() -> None:
    parser = library_parser(__doc__)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    theirs = read_tflite(arguments.model)
    ours = requantized(theirs)
    with open_libraries(arguments) as libraries:
        for library in libraries:
            plan = library.plan(ours)
            forms = {
                "The converter's file": (theirs, library.count(arguments.model.read_bytes(), theirs)),
                "Our `model.tflite`": (ours, library.count(serialize_tflite(ours), ours)),
                "Our firmware": (plan.graph, library.count_plan(plan)),
            }
            rows, before = [], sum(forms["The converter's file"][1])
            for name, (graph, counts) in forms.items():
                by_op: Counter[str] = Counter()
                for node, count in zip(graph.nodes, counts, strict=True):
                    by_op[node.op] += count
                costliest = ", ".join(f"{op} {count / 1e6:.1f}" for op, count in by_op.most_common(7))
                rows.append([name, f"{sum(counts) / 1e6:.1f}", f"{before / sum(counts):.2f}", costliest])
            print(markdown_table([library.core.name, "M instructions", "Times fewer", "By operator"], rows))
            print(flush=True)


if __name__ == "__main__":
    run_command(main)
