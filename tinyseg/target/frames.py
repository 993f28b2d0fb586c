"""Frames on the serial line: a payload and its CRC-32, delimited and escaped as in SLIP (RFC 1055).

firmware/app/frames.c is the other end.
"""

from __future__ import annotations

import re
import zlib

MOST_PAYLOAD_BYTES = 264
END = b"\xc0"

_ESCAPE, _ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
_BAD_ESCAPE = re.compile(b"\xdb(?![\xdc\xdd])")
_CHECKSUM_BYTES = 4
_TOO_LONG = 2 * (MOST_PAYLOAD_BYTES + _CHECKSUM_BYTES) + 1


def encode_frame(payload: bytes) -> bytes:
    """It starts with a delimiter too, which ends whatever noise came before."""
    escaped = (payload + _checksum(payload)).replace(_ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END)
    return END + escaped + END


class FrameReader:
    """Picks the sound frames out of a stream that may also hold text and noise."""

    def __init__(self) -> None:
        self.unfinished = b""
        """What followed the last delimiter, or the end of that if it is longer than any frame."""

    def read(self, received: bytes) -> list[bytes]:
        """The payloads of the frames that these bytes complete."""
        *finished, rest = (self.unfinished + received).split(END)
        self.unfinished = rest[-_TOO_LONG:]
        return list(filter(None, map(_decode, finished)))


def _decode(escaped: bytes) -> bytes | None:
    content = escaped.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, _ESCAPE)
    payload, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    is_whole = len(payload) <= MOST_PAYLOAD_BYTES and not _BAD_ESCAPE.search(escaped)
    return payload if is_whole and checksum == _checksum(payload) else None


def _checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES, "little")
