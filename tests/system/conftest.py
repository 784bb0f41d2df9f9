"""Runs each test that asks for `world` twice: as an ordinary user, and as root."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("inside", "terminal", "world")
from world import CHECKOUT, World, remove_tree  # noqa: E402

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
    yield directory
    remove_tree(directory)


@pytest.fixture
def world(who, tools, request):
    ids = os.getuid(), os.getgid()
    if who == "root" and os.getuid() != 0:
        pytest.skip("root's cases run only under `sudo make test`")
    if who == "user" and os.getuid() == 0:
        ids = ORDINARY_ID, ORDINARY_ID
    made = World(Path(tempfile.mkdtemp(prefix="nsbox-test-", dir=SCRATCH)), tools, *ids)
    if request.node.get_closest_marker("placeholders"):
        made.flags.append("--broker=no")
    yield made
    made.cleanups.close()
