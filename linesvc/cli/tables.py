"""Plain-text tables on stdout."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

MAX_TABLE_WIDTH = 1_000_000  # characters; Rich would otherwise truncate cells to the terminal's width


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, justify: Literal["left", "right"] = "right"
) -> None:
    """Print each cell literally, without markup. `justify` aligns the columns after the first."""
    columns = [
        Column(Text(heading), justify=justify if index else "left", no_wrap=True)
        for index, heading in enumerate(headings)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    for line in Console(width=MAX_TABLE_WIDTH).render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())
