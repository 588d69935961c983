"""Progress on stderr: a bar on a terminal, or else one line per stage."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not (enabled and console.is_terminal),
        redirect_stdout=sys.stdout.isatty(),  # print above the bar, unless stdout is a file or a pipe
    )
    task_id = display.add_task("", total=None)
    current_stage = ""

    def update_progress(stage: str, completed: int, total: int) -> None:
        nonlocal current_stage
        if stage and stage != current_stage:
            current_stage = stage
            display.reset(task_id, description=stage)
            if enabled and not console.is_terminal:
                print(f"{stage} ({total})" if total > 1 else stage, file=sys.stderr)
        display.update(task_id, completed=completed, total=total)

    with display:
        yield update_progress
