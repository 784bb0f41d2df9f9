"""Runs each test that asks for `world` twice: as an ordinary user, and as root.

A test with a `back_ends` mark does so with each back end that the mark names.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("inside", "terminal", "world")
from kernel import LANDLOCK_ABI  # noqa: E402
from world import BACK_ENDS, CHECKOUT, World, remove_tree  # noqa: E402

# Not /tmp, which policies replace with a tmpfs, nor the checkout, which the user may not enter.
SCRATCH = "/var/tmp"
# Whom root becomes. Not nobody, whose id every unmapped owner seems to have in a user namespace.
ORDINARY_ID = 4242


def pytest_configure():
    os.umask(0o022)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


def pytest_generate_tests(metafunc):
    if "who" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_as")
        metafunc.parametrize("who", only.args if only else ("user", "root"))
    if "back_end" in metafunc.fixturenames:
        if chosen := metafunc.definition.get_closest_marker("back_ends"):
            metafunc.parametrize("back_end", chosen.args, indirect=True)


@pytest.fixture
def back_end(request):
    usual = "broker" if LANDLOCK_ABI >= 2 else "placeholders"
    chosen = getattr(request, "param", usual)
    if chosen != "placeholders" and LANDLOCK_ABI < 2:
        pytest.skip("the kernel has no Landlock ABI 2")
    return chosen


@pytest.fixture(scope="session")
def tools():
    """A directory that anyone can read, with a copy of the program under test."""
    directory = Path(tempfile.mkdtemp(prefix="nsbox-tools-", dir=SCRATCH))
    directory.chmod(0o755)
    tested = Path(os.environ.get("NSBOX_TESTED", CHECKOUT / "build/nsbox"))
    for name, source in ("nsbox", tested), ("nsbox-tls", tested.with_name("nsbox-tls")):
        if name == "nsbox" or source.exists():
            shutil.copyfile(source, directory / name)
            (directory / name).chmod(0o755)
    for name, flags in BACK_ENDS.items():
        if flags:  # Shell text that runs `nsbox` finds this first.
            (directory / name).mkdir()
            wrapper = directory / name / "nsbox"
            wrapper.write_text(f'#!/bin/sh\nexec {directory}/nsbox {" ".join(flags)} "$@"\n')
            wrapper.chmod(0o755)
    yield directory
    remove_tree(directory)


@pytest.fixture
def world(who, back_end, tools):
    ids = os.getuid(), os.getgid()
    if who == "root" and os.getuid() != 0:
        pytest.skip("root's cases run only under `sudo make test`")
    if who == "user" and os.getuid() == 0:
        ids = ORDINARY_ID, ORDINARY_ID
    made = World(Path(tempfile.mkdtemp(prefix="nsbox-test-", dir=SCRATCH)), tools, *ids, back_end)
    yield made
    made.cleanups.close()
