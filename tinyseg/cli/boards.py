"""The command that lists the boards."""

import tinyseg


def boards() -> None:
    """List the boards."""
    from tinyseg.report.formats import text_table
    from tinyseg.report.tables import boards_table

    print(text_table(boards_table(tinyseg.list_boards())))
