"""Tensors as views of stored rows. Joining and slicing channels, and any choice of rows, move no bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np

from tinyseg.graph import Graph, Node, Tensor
from tinyseg.plan.costs import Tally, tally
from tinyseg.plan.job import Kernels
from tinyseg.plan.layers import PADDING_ROW, Layer, Read, Rows, Struct, Work, struct

Shape = tuple[int, int, int]

_VECTOR_BYTES = {"portable": 1, "dsp": 4, "helium": 16}


@dataclass(frozen=True)
class Part:
    """Some channels of a view: those from `offset` in pixels that are `pitch` bytes apart."""

    source: Rows
    rows: tuple[int, ...]
    offset: int
    channels: int
    pitch: int

    def read(self, rows: Iterable[int], padding: int = 0) -> Read:
        """These rows of the view, step by step. Any that lie outside it are rows of `padding`."""
        stored = tuple(self.rows[row] if 0 <= row < len(self.rows) else PADDING_ROW for row in rows)
        if PADDING_ROW not in stored:
            return Read(self.source, stored, self.offset)
        return Read(self.source, stored, self.offset, padding, self.source.row_bytes)


@dataclass(frozen=True)
class View:
    width: int
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, source: Rows, rows: Iterable[int], width: int, channels: int) -> View:
        return cls(width, (Part(source, tuple(rows), 0, channels, channels),))

    @property
    def shape(self) -> Shape:
        return len(self.parts[0].rows), self.width, sum(part.channels for part in self.parts)

    @property
    def is_dense(self) -> bool:
        return len(self.parts) == 1 and self.parts[0].channels == self.parts[0].pitch

    def placed_parts(self) -> Iterator[tuple[Part, slice]]:
        """Each part, and the channels of the view that it holds."""
        for part, end in zip(self.parts, accumulate(part.channels for part in self.parts), strict=True):
            yield part, slice(end - part.channels, end)

    def with_rows(self, rows: Sequence[int]) -> View:
        return View(self.width, tuple(replace(p, rows=tuple(p.rows[y] for y in rows)) for p in self.parts))

    def with_channels(self, start: int, stop: int) -> View:
        parts = []
        for part, held in self.placed_parts():
            first, end = max(start, held.start), min(stop, held.stop)
            if first < end:
                parts.append(replace(part, offset=part.offset + first - held.start, channels=end - first))
        return View(self.width, tuple(parts))


@dataclass(frozen=True)
class Move:
    """`times` runs of `size` bytes, from one of a layer's reads to its output row."""

    read: int
    start: int
    to: int
    size: int
    times: int = 1
    from_step: int = 0
    to_step: int = 0

    def merged(self) -> Move:
        if self.size == self.from_step == self.to_step:
            return Move(self.read, self.start, self.to, self.size * self.times)
        return self


class Builder:
    """Collects layers, and remembers the view of each tensor of the graph."""

    def __init__(self, graph: Graph, kernels: Kernels) -> None:
        self.graph, self.kernels = graph, kernels
        self.layers: dict[Rows, Layer] = {}
        self.views: dict[Tensor, View] = {}
        self.node: Node | None = None
        """The node that new layers belong to."""
        self._dense: dict[View, View] = {}

    def lanes(self, values: int) -> int:
        """How many ts_lanes hold so many values."""
        return -(-values // (4 if self.kernels == "helium" else 1))

    def vectors(self, size: int) -> int:
        """How many ts_bytes hold so many bytes."""
        return -(-size // _VECTOR_BYTES[self.kernels])

    def view(self, tensor: Tensor) -> View:
        if tensor not in self.views:
            self.views[tensor] = constant_view(tensor.name, tensor.values.reshape(tensor.hwc))
        return self.views[tensor]

    def add(
        self,
        work: Work,
        reads: Sequence[Read],
        shape: Shape,
        writes: Sequence[int] | None = None,
        row_bytes: int | None = None,
    ) -> View:
        height, width, channels = shape
        name = self.node.name if self.node else "input"
        output = Rows(name, height, row_bytes or width * channels)
        rows = tuple(range(height) if writes is None else writes)
        self.layers[output] = Layer(
            self.node, work, tuple(reads), output, shape, rows, tuple(range(len(rows)))
        )
        return View.of(output, range(height), width, channels)

    def add_uniform(self, work: Work, reads: Sequence[Read], width: int, channels: int) -> View:
        """A layer that does the same at every step, so that steps with the same reads share one row."""
        runs = [(rows, len(list(same))) for rows, same in groupby(zip(*(r.rows for r in reads), strict=True))]
        reads = [replace(read, rows=tuple(rows[at] for rows, _ in runs)) for at, read in enumerate(reads)]
        stored = self.add(work, reads, (len(runs), width, channels))
        return stored.with_rows([row for row, (_, count) in enumerate(runs) for _ in range(count)])

    def dense(self, view: View) -> Part:
        """The view with its channels side by side, copied if they are not."""
        if not view.is_dense and view not in self._dense:
            ys, xs, cs = map(range, view.shape)
            self._dense[view] = self.rearrange(view, ys, xs, cs)
        return self._dense.get(view, view).parts[0]

    def whole(self, view: View) -> Rows:
        """Stored rows that are the view's bytes and no more, each made in one step that reads no image."""
        height, width, channels = view.shape
        part = self.dense(view)
        layer = self.layers.get(part.source)
        is_exact = part.rows == tuple(range(part.source.height)) and part.source.row_bytes == width * channels
        if layer and is_exact and layer.has_one_step_a_row and not layer.is_input:
            return part.source
        work = self.copying([[Move(0, 0, 0, width * channels)]])
        return self.add(work, [part.read(range(height))], view.shape).parts[0].source

    def select(self, view: View, ys: Sequence[int], xs: Sequence[int], cs: Sequence[int]) -> View:
        """The view at these rows, columns and channels. Only columns and scattered channels need a copy."""
        if list(xs) == list(range(view.width)) and list(cs) == list(range(cs[0], cs[0] + len(cs))):
            return view.with_rows(ys).with_channels(cs[0], cs[0] + len(cs))
        return self.rearrange(view, ys, xs, cs)

    def rearrange(
        self, view: View, ys: Sequence[int], xs: Sequence[int], cs: Sequence[int], padding: int = 0
    ) -> View:
        """A dense copy of the view at these indices. Those outside it give `padding`."""
        reads = [part.read(ys, padding) for part in view.parts]
        moves = list(pixel_moves(view, xs, cs))
        if filled := [move.size for move in moves if move.read == len(view.parts)]:
            reads.append(padding_read(len(ys), padding, max(filled)))
        return self.add_uniform(self.copying([moves]), reads, len(xs), len(cs))

    def copying(self, phases: Sequence[Sequence[Move]]) -> Work:
        """Step n makes the moves of phase n, modulo their number."""
        moves = [move.merged() for phase in phases for move in phase]
        fields = [
            {"read": m.read, "from": m.start, "from_step": m.from_step, "to": m.to, "to_step": m.to_step}
            for m in moves
        ]
        parameters = struct(
            "ts_copy_parameters",
            moves=[
                struct("ts_move", **f, size=m.size, times=m.times) for f, m in zip(fields, moves, strict=True)
            ],
            first_moves=np.array([0, *accumulate(map(len, phases))], np.int32),
            phases=len(phases),
        )
        return Work("ts_copy", parameters, sum(map(self._move_tally, moves), Tally()) * (1 / len(phases)))

    def _move_tally(self, move: Move) -> Tally:
        whole, rest = divmod(move.size, _VECTOR_BYTES[self.kernels])
        if move.times == 1:
            return tally("copy_once", move=1, vector=whole)
        return tally(
            "copy",
            move=1,
            column=self.vectors(move.size),
            vector=whole * move.times,
            rest=move.times * (rest > 0),
        )


def constant_view(name: str, values: np.ndarray) -> View:
    height, width, channels = values.shape
    return View.of(Rows(name, height, width * channels, values.tobytes()), range(height), width, channels)


def padding_read(steps: int, value: int, size: int) -> Read:
    return Read(None, (PADDING_ROW,) * steps, 0, value, size)


def clamp_struct(limits: tuple[int, int], size: int) -> Struct:
    return struct("ts_clamp", size=0 if limits == (-128, 127) else size, low=limits[0], high=limits[1])


def pixel_moves(view: View, xs: Sequence[int], cs: Sequence[int]) -> Iterator[Move]:
    """Moves that make a row of these columns and channels. The read after the view's parts is padding."""
    pitch, padding = len(cs), len(view.parts)
    owners = [(index, c) for index, part in enumerate(view.parts) for c in range(part.channels)]
    taken = [owners[c] if 0 <= c < len(owners) else (padding, at) for at, c in enumerate(cs)]
    runs = [list(run) for _, run in groupby(range(pitch), lambda at: (taken[at][0], taken[at][1] - at))]
    for is_inside, group in groupby(range(len(xs)), lambda at: 0 <= xs[at] < view.width):
        columns = list(group)
        if not is_inside:
            yield Move(padding, 0, columns[0] * pitch, pitch, len(columns), 0, pitch)
            continue
        period, advance = _period(np.array([xs[at] for at in columns]))
        for phase, first in enumerate(columns[:period]):
            for run in runs:
                read, channel = taken[run[0]]
                step = 0 if read == padding else view.parts[read].pitch
                start = 0 if read == padding else xs[first] * step + channel
                times = len(columns[phase::period])
                yield Move(
                    read, start, first * pitch + run[0], len(run), times, advance * step, period * pitch
                )


def _period(xs: np.ndarray) -> tuple[int, int]:
    """The fewest columns after which the indices repeat, and by how much they have grown then."""
    for period in range(1, len(xs)):
        growth = xs[period:] - xs[:-period]
        if (growth == growth[0]).all():
            return period, int(growth[0])
    return len(xs), 0
