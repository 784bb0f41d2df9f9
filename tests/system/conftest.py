"""Runs each test that asks for `world` twice: as an ordinary user, and as root.

A test with a `back_ends` mark does so with each back end that the mark names.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("inside", "terminal", "world")
import landlock  # noqa: E402
from kernel import LANDLOCK_ABI  # noqa: E402
from world import BACK_ENDS, CHECKOUT, World, remove_tree  # noqa: E402

# Not /tmp, which policies replace with a tmpfs, nor the checkout, which the user may not enter.
SCRATCH = "/var/tmp"
# Whom root becomes. Not nobody, whose id every unmapped owner seems to have in a user namespace.
ORDINARY_ID = 4242
USUAL = "broker" if LANDLOCK_ABI >= 2 else "placeholders"


def pytest_configure():
    os.umask(0o022)
    # Under nohup or in a background job some are ignored, and every command would inherit that.
    for name in "HUP INT QUIT TSTP TTIN TTOU".split():
        if signal.getsignal(number := signal.Signals[f"SIG{name}"]) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


def pytest_generate_tests(metafunc):
    if "who" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_as")
        metafunc.parametrize("who", only.args if only else ("user", "root"))
    if "back_end" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("back_ends")
        chosen = mark.args if mark else ()
        if metafunc.module.__name__ in landlock.MODULES and "broker" in (chosen or [USUAL]):
            chosen = (*(chosen or [USUAL]), "landlock")
        if chosen:
            metafunc.parametrize("back_end", chosen, indirect=True)


def pytest_collection_modifyitems(items):
    """To save time, root repeats only test_no_namespaces.py with no namespaces."""
    def is_repeat(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return (item.module.__name__ in landlock.MODULES and os.getuid() == 0
                and (parameters.get("back_end"), parameters.get("who")) == ("landlock", "root"))
    items[:] = [item for item in items if not is_repeat(item)]


@pytest.fixture
def back_end(request):
    chosen = getattr(request, "param", USUAL)
    if chosen == "landlock" and (reason := landlock.reason_to_skip(request.node)):
        pytest.skip(f"with no namespaces, {reason}")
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
