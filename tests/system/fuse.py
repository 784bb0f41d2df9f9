"""Runs that find a FUSE mount, which programs/fuse_mount.py serves."""

import os
from pathlib import Path

import pytest

from kernel import children_of, paused
from world import PYTHON

SERVER = Path(__file__).parent / "programs/fuse_mount.py"
AS_USER = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]


def fuse(world, kind, target):
    """Options for a run that finds the directory `outside` at `target`. Only root can mount it."""
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        pytest.skip("a FUSE mount needs root and /dev/fuse")
    mount = ["unshare", "--mount", PYTHON, "-IS", SERVER, kind, world.outside, world.mkdir(target)]
    return {"through": mount + ([] if world.is_root else AS_USER), "user": 0, "group": 0}


def stalled(process):
    """Meanwhile the mount of this run does not answer. Its server is the run's first child."""
    return paused(children_of(process.pid)[0])
