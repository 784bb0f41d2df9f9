"""Reads lines such as `rename a b`, tries each, and answers `ok` or the error's name."""

import errno
import os
import sys
from typing import Callable


def put(path: str, flags: int) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o644)
    os.write(fd, b"changed\n")
    os.close(fd)


def replace(path: str) -> None:
    put("replacement", os.O_CREAT)
    try:
        os.rename("replacement", path)
    except OSError:
        os.unlink("replacement")
        raise


ACTS: dict[str, Callable[..., object]] = {
    "stat": os.stat,
    "read": lambda path: os.close(os.open(path, os.O_RDONLY)),
    "list": lambda path: print("[" + ",".join(sorted(os.listdir(path))) + "]", end=""),
    "write": lambda path: put(path, 0),
    "create": lambda path: put(path, os.O_CREAT),
    "truncate": lambda path: os.truncate(path, 0),
    "chmod": lambda path: os.chmod(path, 0o700),
    "touch": os.utime,
    "mkdir": os.mkdir,
    "unlink": os.unlink,
    "rmdir": os.rmdir,
    "rename": os.rename,
    "replace": replace,
    "link": os.link,
    "symlink": os.symlink,
}

for line in sys.stdin:
    act, *paths = line.split()
    try:
        ACTS[act](*[os.path.expanduser(path) for path in paths])
        print("" if act == "list" else "ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno or 0], flush=True)
