"""What this kernel offers, and which processes it runs."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import Iterator

import pytest

from world import World, wait_until

LANDLOCK_CREATE_RULESET, ASK_FOR_VERSION = 444, 1
LANDLOCK_ABI = max(0, ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, ASK_FOR_VERSION))

needs_landlock = pytest.mark.skipif(LANDLOCK_ABI < 2, reason="the kernel has no Landlock ABI 2")
needs_abi_9 = pytest.mark.skipif(LANDLOCK_ABI < 9, reason="the kernel has no Landlock ABI 9")
# A `through` under which the kernel seems to have the oldest Landlock that nsbox uses.
WITH_ABI_2 = ["strace", "-qqo", "/dev/null", "-e", "inject=landlock_create_ruleset:retval=2"]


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


def read_proc(pid: int, name: str) -> str:
    """A file of a process, or nothing if that has gone, as one can at any moment."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def status_of(pid: int) -> dict[str, list[str]]:
    lines = (line.partition(":") for line in read_proc(pid, "status").splitlines())
    return {name: value.split() for name, _, value in lines}


def children_of(pid: int) -> list[int]:
    return [int(child) for child in read_proc(pid, f"task/{pid}/children").split()]


def parent_of(pid: int) -> int:
    return int(status_of(pid)["PPid"][0])


def tree_of(pid: int) -> list[int]:
    """The process and its descendants."""
    return [pid, *(each for child in children_of(pid) for each in tree_of(child))]


def find_process(top: int, name: str) -> int | None:
    """The first process with this name in the tree of `top`."""
    return next((pid for pid in tree_of(top) if read_proc(pid, "comm") == f"{name}\n"), None)


def wait_for_process(top: int, name: str) -> int:
    """The same, for one that must come. nsbox's own take their names only after the fork."""
    return wait_until(lambda: find_process(top, name) or 0, f"there is a process named {name}")


def state_of(pid: int) -> str:
    """The letter that ps(1) shows, and X for a process that has gone."""
    return status_of(pid).get("State", ["X"])[0]


def is_stopped(pid: int) -> bool:
    return state_of(pid) == "T"


def is_dead(pid: int) -> bool:
    return state_of(pid) in "ZX"


def has_pending(pid: int, number: int) -> bool:
    return bool(int(status_of(pid).get("ShdPnd", ["0"])[0], 16) >> (number - 1) & 1)


@contextlib.contextmanager
def paused(pid: int) -> Iterator[None]:
    """The process is stopped meanwhile, so it learns of all that happens at once."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: is_stopped(pid), f"process {pid} has stopped")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
