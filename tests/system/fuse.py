"""Runs that find a FUSE mount, which programs/fuse_mount.py serves."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from world import PYTHON

SERVER = Path(__file__).parent / "programs/fuse_mount.py"
AS_USER = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]


def fuse(world, kind, target):
    """Options for a run that finds the directory `outside` at `target`. Only root can mount it."""
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("a FUSE mount needs root and /dev/fuse")
    mount = ["unshare", "--mount", PYTHON, "-IS", SERVER, kind, world.outside, world.mkdir(target)]
    return {"through": mount + ([] if world.is_root else AS_USER), "user": 0, "group": 0}


@contextlib.contextmanager
def stalled(process):
    """Meanwhile the mount of this run does not answer. Its server is the run's first child."""
    server = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0])
    os.kill(server, signal.SIGSTOP)
    yield
    os.kill(server, signal.SIGCONT)
