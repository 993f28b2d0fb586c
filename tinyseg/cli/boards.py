"""The command that lists the boards."""

import tinyseg


def boards() -> None:
    """List the boards."""
    from tinyseg.report.boards import boards_table
    from tinyseg.report.formats import text_table

    print(text_table(boards_table(tinyseg.list_boards())))
