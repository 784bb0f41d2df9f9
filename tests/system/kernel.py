"""What this kernel offers, and which processes it runs."""

import contextlib
import ctypes
from pathlib import Path

import pytest

from world import World

LANDLOCK_CREATE_RULESET, ASK_FOR_VERSION = 444, 1
LANDLOCK_ABI = max(0, ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, ASK_FOR_VERSION))

needs_landlock = pytest.mark.skipif(LANDLOCK_ABI < 2, reason="the kernel has no Landlock ABI 2")


def without(world: World, call: str, error: str = "ENOSYS") -> list[str]:
    """A `through` under which a system call fails, as on an older kernel or in a container."""
    return [str(world.program("without", "-lseccomp")), call, error]


def processes_named(word: str | Path) -> list[int]:
    """The live processes that have this word among their arguments."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if bytes(Path(word)) in (folder / "cmdline").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return found


def state_of(pid: int) -> str:
    """The letter that ps shows: R, S, T, Z..."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
