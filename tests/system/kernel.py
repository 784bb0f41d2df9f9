"""What this kernel offers, and which processes it runs."""

import contextlib
import ctypes
import os

import pytest

from world import World

LANDLOCK_CREATE_RULESET, ASK_FOR_VERSION = 444, 1
LANDLOCK_ABI = max(0, ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, ASK_FOR_VERSION))

needs_landlock = pytest.mark.skipif(LANDLOCK_ABI < 2, reason="the kernel has no Landlock ABI 2")


def without(world: World, call: str, error: str = "ENOSYS") -> list[str]:
    """A `through` under which a system call fails, as on an older kernel or in a container."""
    return [str(world.program("without", "-lseccomp")), call, error]


def all_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def processes_in(world: World) -> list[int]:
    """The live, dumpable processes whose working directory is in the world."""
    found = []
    for pid in all_processes():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd").startswith(str(world.top)):
                found.append(pid)
    return found


def is_stopped(pid: int) -> bool:
    with open(f"/proc/{pid}/status") as status:
        return "\nState:\tT" in status.read()


def has_pending(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as status:
        return bool(int(status.read().partition("ShdPnd:")[2].split()[0], 16) >> (number - 1) & 1)
    return False


def is_dead(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/status") as status:
            return "State:\tZ" in status.read()
    except OSError:
        return True
