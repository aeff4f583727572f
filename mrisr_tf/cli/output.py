"""Printing: results go to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr


def print_stderr(*messages: str) -> None:
    """Print each of `messages` as one line on stderr."""
    for message in messages:
        print(escape_control_characters(message), file=sys.stderr, flush=True)


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters, as a file name may hold, written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int) -> None:
    """Print `rows` under `header`. The first `text_columns` hold text, and the rest numbers."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(
            title, justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    width = None if sys.stdout.isatty() else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes each further fraction done. The bar shows on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        yield lambda fraction: bar.advance(task, fraction)


@contextmanager
def duplicate_stderr() -> Iterator[None]:
    """Keep other threads' messages visible while a runtime redirects file descriptor 2."""
    with (
        os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace") as copy,
        redirect_stderr(copy),
    ):
        yield
