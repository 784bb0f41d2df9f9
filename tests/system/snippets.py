"""Python text that makes system calls and prints how they ended."""

import textwrap
from typing import Any

from world import PYTHON, Word, World

PRELUDE = """
import ctypes, errno, fcntl, os, resource, signal, socket, struct, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)

def outcome(act, *arguments):
    try:
        result = act(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return errno.errorcode[ctypes.get_errno()] if result == -1 else "ok"

def open_once(path, flags):  # os.open would try again after EINTR.
    return "ok" if libc.open(path, flags, 0o666) >= 0 else errno.errorcode[ctypes.get_errno()]
"""


def python(code: str) -> list[str]:
    """The command that runs this code after the prelude."""
    return [PYTHON, "-ISuc", PRELUDE + textwrap.dedent(code)]


def answers(world: World, code: str, *flags: Word, **options: Any) -> list[str]:
    """The words that the code prints in the sandbox."""
    return world.run(*flags, "--", PYTHON, "-ISc", PRELUDE + code, **options).ok().split()
