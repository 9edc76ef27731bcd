"""Progress bars for long-running work. They are drawn only in a terminal or a notebook."""

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence

import tqdm

type Progress = tqdm.tqdm

_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.5


@contextlib.contextmanager
def open_progress_bar() -> Iterator[Progress]:
    """Yields a bar that counts bytes. A thread refreshes it, as C++ trainers report no progress."""
    finished = threading.Event()

    def refresh_bar() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            bar.update(0)

    with tqdm.tqdm(
        desc="Reading text",
        unit="B",
        unit_scale=True,
        delay=_DELAY_SECONDS,
        miniters=0,
        disable=_is_disabled(),
    ) as bar:
        thread = threading.Thread(target=refresh_bar, daemon=True)
        thread.start()
        try:
            yield bar
        finally:
            finished.set()
            thread.join()


def track_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Returns `items`, with a bar that appears once iterating has taken a second."""
    return tqdm.tqdm(items, description, delay=_DELAY_SECONDS, disable=_is_disabled())


def _is_disabled() -> bool | None:
    return False if "ipykernel" in sys.modules else None  # For None, tqdm checks for a terminal.
