"""The native runtime's generated sources: constant tables, and the depthwise loops made for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tinyseg.emit.render import render
from tinyseg.plan.layers import Function, Struct
from tinyseg.plan.linking import Entry, array_key
from tinyseg.plan.native import NativePlan


@dataclass(frozen=True, eq=False)
class _Definition:
    type: str
    name: str
    values: np.ndarray | None = None
    initializers: tuple[list[str], ...] = ()


@dataclass(frozen=True, eq=False)
class _Section:
    """A layer, and the constants that first appear with it."""

    entry: Entry
    definitions: list[_Definition]
    fields: list[str]


class _Writer:
    """Turns values into C expressions, and collects the definitions that those name."""

    def __init__(self) -> None:
        self.sliders: dict[Function, int] = {}
        self._names: dict[object, str] = {}
        self._pending: list[_Definition] = []

    def take_definitions(self) -> list[_Definition]:
        definitions, self._pending = self._pending, []
        return definitions

    def fields(self, value: Struct, name: str) -> list[str]:
        return [
            f".{field} = {self.expression(item, f'{name}_{field}')}" for field, item in value.fields.items()
        ]

    def expression(self, value: int | Function | np.ndarray | Struct | list[Struct], name: str) -> str:
        if isinstance(value, Struct):
            return "{" + ", ".join(self.fields(value, name)) + "}"
        if isinstance(value, Function):
            if not value.arguments:
                return value.name
            return f"TS_SLIDER({value.name}, {self.sliders.setdefault(value, len(self.sliders))})"
        if not isinstance(value, list | np.ndarray):
            return str(value)
        key = array_key(value) if isinstance(value, np.ndarray) else tuple(value)
        if key not in self._names:
            self._names[key] = name
            self._pending.append(self._define(value, name))
        return self._names[key]

    def _define(self, value: np.ndarray | list[Struct], name: str) -> _Definition:
        if isinstance(value, np.ndarray):
            return _Definition(f"{value.dtype.name}_t", name, value)
        items = (
            self.fields(item, f"{name}{at}" if len(value) > 1 else name) for at, item in enumerate(value)
        )
        return _Definition(value[0].type, name, initializers=tuple(items))


def render_native(plan: NativePlan) -> dict[str, str]:
    writer, linked = _Writer(), plan.linked
    sections = [_section(writer, entry, f"layer{index}") for index, entry in enumerate(linked.entries)]
    raw_input = writer.fields(linked.raw_input, "raw_input")
    return {
        "model.c": render(
            "native/model.c.j2",
            sections=sections,
            sliders=writer.sliders,
            linked=linked,
            raw_input=raw_input,
            plan=plan,
        ),
        "ts_model.h": render("native/ts_model.h.j2", linked=linked),
        "model_dsp.S": render("native/model_dsp.S.j2", sliders=writer.sliders),
    }


def _section(writer: _Writer, entry: Entry, name: str) -> _Section:
    work = entry.work
    layer = Struct(
        "ts_layer",
        {
            "kernel": Function(work.kernel),
            "parameters": [work.parameters],
            "slots": entry.slots,
            "rows": entry.rows,
            "reads": entry.reads,
            "read_count": len(entry.reads),
        },
    )
    fields = writer.fields(layer, name)
    return _Section(entry, writer.take_definitions(), fields)
