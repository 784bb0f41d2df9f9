"""Python text that makes system calls and prints how they ended."""

import textwrap

from world import PYTHON

PRELUDE = """
import ctypes, errno, fcntl, os, resource, signal, socket, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)

def outcome(act, *arguments):
    try:
        act(*arguments)
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]

def open_once(path, flags):  # os.open would try again after EINTR.
    return "ok" if libc.open(path, flags, 0o666) >= 0 else errno.errorcode[ctypes.get_errno()]
"""


def python(code: str) -> list[str]:
    """The command that runs this code after the prelude."""
    return [PYTHON, "-ISuc", PRELUDE + textwrap.dedent(code)]
