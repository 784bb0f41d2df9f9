"""Changes that the host keeps making while a test runs nsbox."""

import contextlib
import ctypes
import threading
import time
from pathlib import Path
from typing import Callable, ContextManager, Iterator

AT_FDCWD, RENAME_EXCHANGE = -100, 2


@contextlib.contextmanager
def repeating(act: Callable[[], object]) -> Iterator[None]:
    """Do something over and over, as a command in another sandbox could."""
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            act()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def swapping(one: Path, other: Path) -> ContextManager[None]:
    """The two names keep changing places, and are back in their own at the end."""
    libc = ctypes.CDLL(None)

    def swap_and_back() -> None:
        for _ in range(2):
            libc.renameat2(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE)
            time.sleep(0.0002)

    return repeating(swap_and_back)
