"""Room for the TFLite Micro that an ecosystem ships, which is not the version that arenas are planned for."""

from __future__ import annotations

from tinyseg.board import Board
from tinyseg.graph import Graph

# Zephyr and the Arduino port also build it without TF_LITE_STATIC_MEMORY.
_SPARE_BYTES, _SPARE_BYTES_A_LAYER = 4096, 64
_SPARE_FLASH = 16 * 1024
"""Their older versions have two operators only in the general form, each 4 or 5 KiB larger."""


def spare_bytes(graph: Graph) -> int:
    """What a package adds to each block."""
    return _SPARE_BYTES + _SPARE_BYTES_A_LAYER * len(graph.nodes)


def leaving_spare(board: Board, graph: Graph) -> Board:
    """The board with that room reserved."""
    spare = {bank.name: min(spare_bytes(graph), bank.size - 1) for bank in board.banks}
    flash = min(_SPARE_FLASH, board.flash.size - 1)
    return board.model_copy(
        update={
            "banks": tuple(
                bank.model_copy(update={"size": bank.size - spare[bank.name]}) for bank in board.banks
            ),
            "flash": board.flash.model_copy(update={"size": board.flash.size - flash}),
            "reserved_ram": {name: size + board.reserved_ram.get(name, 0) for name, size in spare.items()},
            "reserved_flash": board.reserved_flash + flash,
        }
    )
