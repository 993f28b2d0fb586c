"""Images on emulated boards. The tests of the serial link boot all five."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tinyseg.board import load_board
from tinyseg.errors import TinysegError
from tinyseg.target.boot import boot, emulate


@pytest.mark.renode
def test_firmware_behind_a_bootloader_keeps_out_of_what_is_reserved_and_boots(cli, unet_file):
    Path("product.toml").write_text(
        'format = 1\nextends = "stm32h7"\nflash.origin = 0x08020000\n'
        'reserve.ram = {DTCM = "125K", AXI = "512K", SRAM4 = "64K"}'
    )
    outcome = cli("convert", unet_file, "--board", "product.toml", "--runtime", "native")
    assert outcome.status == 0, outcome.err
    with open("build/product/native.elf", "rb") as file:
        sections = {section.name: section.header for section in ELFFile(file).iter_sections()}
    assert sections[".vectors"].sh_addr == 0x08020000
    assert sections[".bank.SRAM123"].sh_size and ".bank.AXI" not in sections
    with emulate(load_board("product.toml"), Path("build/product/native.bin").read_bytes()) as board:
        board.start()
        assert "tinyseg: PASS" in board.read_line(120)


def test_what_cannot_boot_is_explained(monkeypatch):
    with pytest.raises(TinysegError, match="rp2040 has no port"), boot(load_board("rp2040"), b""):
        pass
    monkeypatch.setenv("PATH", "")
    with (
        pytest.raises(TinysegError, match=r"Install renode \(conda install"),
        boot(load_board("stm32f4"), b""),
    ):
        pass
