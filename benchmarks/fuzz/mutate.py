"""Ways to damage an input: its bytes, its 32-bit words, or the values and lines of a text."""

from __future__ import annotations

import re
import struct
from random import Random

_WORDS = [
    *(struct.pack("<i", n) for n in (0, 1, 2, 3, 4, 5, 7, 8, -1, -2, -5, 127, 128, -129, 255, 256, 4096)),
    *(struct.pack("<i", n) for n in (32768, 65536, 2**24, 2**30, 2**31 - 1, -(2**31))),
    *(struct.pack("<f", n) for n in (1e-30, 1e-9, 1e-4, 1, 300, 1e9, 1e30, -1, float("inf"), float("nan"))),
]
_NUMBERS = [
    *map(str, (0, 1, 2, -1, 63, 64, 255, 256, 65536, 10**9, 2**32)),
    *("9" * digits for digits in (20, 400, 5000)),
    *("0.5", "-0.5", "1e-320", "1e9", "1e308", "1e999", "inf", "nan", "Infinity", "NaN"),
]
_AMOUNTS = ("0", "0.001", "9" * 400, "1e9", "\u00b2")
_VALUES = [
    *_NUMBERS,
    *(f'"{amount}{unit}"' for amount in _AMOUNTS for unit in ("", "K", "M")),
    *("true", "null", "[]", "{}", "[[]]", "[1]", '["a", "a"]', "[1, 2, 3]"),
    *("2020-01-01", "{a = 1}", '{"a": 1}'),
    *('""', '" "', '"."', '".."', '"/"', '"~nobody-here/a"', '"*"', '"("', '"a{99999999999}"', r'"\u0000"'),
    *(r'"\ud800"', r'"a\nb"', '"\u00e9*/<b>|$(a)"', f'"{"a" * 6000}"', "[" * 3000 + "]" * 3000),
]
_VALUE = re.compile(r'"[^"\n]*"|-?\b\d[\w.]*|\btrue\b|\bfalse\b|\bnull\b|\[[^][]*\]')
_WORD = re.compile(r"\w+")


def damage_bytes(content: bytes, rng: Random) -> bytes:
    """Flips a bit, or replaces, drops, repeats or cuts off bytes."""
    at, size = rng.randrange(len(content) + 1), rng.choice((1, 1, 2, 4, 30))
    head, piece, tail = content[:at], content[at : at + size], content[at + size :]
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in piece[:1]) + piece[1:]
    middle = rng.choice((flipped, flipped, rng.randbytes(len(piece)), b"", piece * 2, None))
    return head if middle is None else head + middle + tail


def damage_words(content: bytes, rng: Random) -> bytes:
    """Changes one to three fields in place, which leaves most of a binary format's offsets sound."""
    damaged = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 3))):
        at, other = (rng.randrange(len(content) // 4) * 4 for _ in range(2))
        nudged = (int.from_bytes(content[at : at + 4], "little") + rng.choice((-4, -1, 1, 4))) % 2**32
        words = (
            rng.choice(_WORDS),
            rng.choice(_WORDS),
            nudged.to_bytes(4, "little"),
            content[other : other + 4],
        )
        if rng.random() < 0.2:
            damaged[at + rng.randrange(4)] = rng.randrange(rng.choice((8, 128, 256)))
        else:
            damaged[at : at + 4] = rng.choice(words)
    return bytes(damaged)


def damage_text(text: str, rng: Random) -> bytes:
    """Mostly keeps the syntax, so that what lies behind the parser is reached."""
    for _ in range(rng.choice((1, 1, 2, 3))):
        kind = rng.random()
        spots = list((_VALUE if kind < 0.7 else _WORD).finditer(text))
        if kind < 0.8 and spots:
            spot, other = rng.choice(spots), rng.choice(spots)
            new = rng.choice((rng.choice(_VALUES), rng.choice(_NUMBERS), other[0]))
            text = text[: spot.start()] + new + text[spot.end() :]
        else:
            lines = text.split("\n")
            at = rng.randrange(len(lines))
            lines[at : at + 1] = rng.choice(([], [lines[at]] * 2, [rng.choice(lines)]))
            text = "\n".join(lines)
    return damage_bytes(text.encode(), rng) if rng.random() < 0.1 else text.encode()
