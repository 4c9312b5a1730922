"""Progress for people. All of it goes to standard error, so standard output holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LINE_PERIOD_S = 30  # in a log file, where no bar moves


@contextmanager
def waiting(reason: str) -> Iterator[None]:
    if console.is_terminal:
        with console.status(reason):
            yield
    else:
        console.print(f"{reason} ...")
        yield


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the amount done and a note."""
    text, note = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[note]}", markup=False)
    columns = text, BarColumn(24), TaskProgressColumn(), TimeElapsedColumn(), note
    with Progress(*columns, console=console, refresh_per_second=2) as progress:
        task = progress.add_task(title, total=total, note="")
        next_line_at = time.monotonic() + _LINE_PERIOD_S

        def show(done: int, note: str) -> None:
            nonlocal next_line_at
            progress.update(task, completed=done, note=note)
            if not console.is_terminal and time.monotonic() > next_line_at:
                console.print(f"{title} {done / total:.0%}  {note}")
                next_line_at = time.monotonic() + _LINE_PERIOD_S

        yield show
