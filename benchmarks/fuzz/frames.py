"""Damaged serial frames, for the demo's C under ASan and UBSan, and for the host's end of the link."""

from __future__ import annotations

import resource
import select
import struct
import subprocess
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.builder import GraphBuilder
from benchmarks.fuzz.mutate import damage_bytes, damage_words
from benchmarks.fuzz.runner import Case
from benchmarks.host_demo import build_host_demo
from tinyseg import convert_model
from tinyseg.graph.tflite import serialize_tflite
from tinyseg.target.frames import END, FrameReader, encode_frame
from tinyseg.target.link import Kind, Link

_SILENCE_SECONDS = 120


def _message(tag: int, kind: int, body: bytes = b"") -> bytes:
    return struct.pack("<II", tag, kind) + body


def _damaged_frame(payload: bytes, rng: Random) -> bytes:
    """Damaged on the line, or before its checksum is taken, or mere noise."""
    kind = rng.random()
    if kind < 0.4:
        return damage_bytes(encode_frame(payload), rng)
    if kind < 0.9:
        return encode_frame(rng.choice((damage_bytes, damage_words))(payload, rng))
    return bytes(rng.choices(b"\xc0\xdb\xdc\xdd\x16" + bytes(rng.choice((1, 500))), k=rng.randrange(700)))


def frames_for_the_firmware(folder: Path) -> Case:
    """The demo must answer exactly the requests that the host's reader finds sound, and then still listen."""
    net, programs = GraphBuilder((6, 8, 1)), []
    (folder / "model.tflite").write_bytes(serialize_tflite(net.graph(net.conv(net.input, 2, 1, 2))))
    for rows in (False, True):
        project = folder / f"rows-{rows}"
        options = {"runtime": "native", "rows": rows, "camera": "20x8,rgb565le,pitch=48"}
        convert_model(folder / "model.tflite", "stm32h7", out=project, build=False, **options)  # type: ignore[arg-type]
        programs.append(build_host_demo(project))
    running: dict[Path, subprocess.Popen[bytes]] = {}

    def case(rng: Random) -> bool:
        if (program := rng.choice(programs)) not in running:
            running[program] = _start(program)
        payloads = [_message(1, Kind.START, struct.pack("<II", rng.randrange(4), rng.randrange(3)))]
        payloads += (_message(tag, Kind.INPUT, rng.randbytes(rng.choice((48, 64, 256)))) for tag in (2, 3))
        frames, victim = list(map(encode_frame, payloads)), rng.randrange(len(payloads))
        frames[victim] = _damaged_frame(payloads[victim], rng)
        stream = b"".join(frames) + END
        requests = [each for each in FrameReader().read(stream) if len(each) >= 8]
        wanted = [each[:4] for each in requests if int.from_bytes(each[4:8], "little") < Kind.IDENTITY]
        demo = running.pop(program)
        answered = list(_final_answers(demo, stream, rng.randbytes(4)))
        running[program] = demo
        assert answered == wanted, "the two parsers disagree"
        return len(answered) == len(payloads)

    return case


def _start(program: Path) -> subprocess.Popen[bytes]:
    """AddressSanitizer reserves terabytes of address space, so it cannot keep the runner's limit."""
    unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    lift = partial(resource.setrlimit, resource.RLIMIT_AS, unlimited)
    return subprocess.Popen(program, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=lift)


def _final_answers(demo: subprocess.Popen[bytes], stream: bytes, last_tag: bytes) -> Iterator[bytes]:
    assert demo.stdin and demo.stdout
    demo.stdin.write(stream + encode_frame(last_tag + struct.pack("<I", Kind.HELLO)))
    reader = FrameReader()
    while select.select([demo.stdout], [], [], _SILENCE_SECONDS)[0] and (received := demo.stdout.read(4096)):
        for payload in reader.read(received):
            if payload[:4] == last_tag:
                return
            if payload[4] not in (Kind.OUTPUT, Kind.LAYERS):
                yield payload[:4]
    demo.kill()
    raise AssertionError("the demo stopped")


class _Board:
    """Answers as the demo would, but for one frame. All that it has to say is there at once."""

    in_waiting = 1

    def __init__(self, rng: Random, image: bytes, output: bytes) -> None:
        receipt = struct.pack("<IIQ", zlib.crc32(image), zlib.crc32(output), 1000)
        self._answers = [
            [(Kind.IDENTITY, struct.pack("<IHHQ8x", 1, 0, 400, 1000))],
            [(Kind.ACCEPTED, b"")],
            [(Kind.OUTPUT, output[:20]), (Kind.ACCEPTED, b"")],
            [(Kind.OUTPUT, output[20:]), (Kind.LAYERS, bytes(128)), (Kind.DONE, receipt)],
        ]
        self._rng, self._until_damage, self._waiting = rng, rng.randrange(7), b""

    def write(self, content: bytes, /) -> None:
        tag = int.from_bytes(FrameReader().read(content)[0][:4], "little")
        for kind, body in self._answers.pop(0) if self._answers else ():
            payload = _message(tag, kind, body)
            self._waiting += (
                encode_frame(payload) if self._until_damage else _damaged_frame(payload, self._rng)
            )
            self._until_damage -= 1

    def read(self, size: int, /) -> bytes:
        received, self._waiting = self._waiting, b""
        return received


def frames_for_the_host(folder: Path) -> Case:
    """Whatever the link accepts must be the board's own output."""

    def case(rng: Random) -> None:
        image, output = rng.randbytes(300), rng.randbytes(60)
        link = Link(_Board(rng, image, output), "the port", timeout=0)
        link._tag = rng.choice((rng.getrandbits(32), 2**32 - 2))
        link.identify()
        assert link.infer(image, len(output), False, first_layer=0).output == output, "a wrong mask"

    return case
