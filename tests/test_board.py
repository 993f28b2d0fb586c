import pytest

from tinyseg.board import list_boards, load_board, parse_size
from tinyseg.errors import TinysegError


def test_shipped_boards_have_their_parts_ram():
    ram_kib = {board.name: [bank.size // 1024 for bank in board.banks] for board in list_boards()}
    assert ram_kib["stm32h7"] == [128, 512, 288, 64]
    assert ram_kib["stm32l4r5"] == [640]
    assert ram_kib["stm32f4"] == [64, 128]
    assert load_board("Corstone-300").core.kernels == "helium"


@pytest.mark.parametrize(
    ("text", "size"), [(4096, 4096), ("96K", 98304), ("96 KiB", 98304), ("96kb", 98304), ("1.5M", 1572864)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_a_board_file_saved_on_windows_reads_the_same(board_file):
    path = board_file("64K", "32K")
    board = load_board(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_board(path) == board
    assert (board.name, [bank.size for bank in board.banks]) == ("mine", [65536, 32768])


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("format = 1", "format = 2", "format must be 1"),
        ("clock_mhz", "clock", "clock is not a known key"),
        ("cortex-m4", "riscv", "'riscv' is not one of cortex-m0plus"),
        ("format = 1", 'format = 1\nport = "../app"', "is not one of corstone-300, nrf52840"),
        ('"64K"', '"lots"', "ram.1.size 'lots' is not a size"),
        ('"64K"', '"2M"', "BANK0 and BANK1 overlap"),
        ('"32K"', '"4000M"', "BANK1 ends past"),
        ("BANK1", "BANK0", "same name"),
        ("BANK1", "SRAM 2", "ram.2.name must be a letter"),
        ("[[ram]]", "[[ram", "is not TOML"),
    ],
)
def test_a_wrong_board_file_is_explained(board_file, old, new, complaint):
    path = board_file("64K", "32K")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(TinysegError, match=complaint):
        load_board(path)
