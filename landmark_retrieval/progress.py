"""Progress and remarks, on standard error, from the first process only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from landmark_retrieval import distributed


def say(message: str) -> None:
    """Print one remark, above any bars."""
    from tqdm import tqdm  # here, so that help does not wait for it

    if distributed.is_first():
        tqdm.write(message.encode(errors="backslashreplace").decode(), file=sys.stderr)


@contextmanager
def bar(title: str, total: int) -> Iterator[Callable[[float], object]]:
    """Show a progress bar on a terminal; yield the function that advances it by a count."""
    from tqdm import tqdm

    shown = distributed.is_first() and sys.stderr.isatty()
    with tqdm(desc=title, total=total, unit="", leave=False, disable=not shown, dynamic_ncols=True) as progress:
        yield progress.update
