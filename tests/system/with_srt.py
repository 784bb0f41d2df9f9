"""srt, with nsbox's symlinks as its only bwrap and socat. Only `make test-srt` runs this."""

import json
import os
import shutil
import subprocess

import pytest

pytest_plugins = ["lab"]

TOOLS = "bash cat curl env ls nsenter rg sh which".split()
SETTINGS = {
    "filesystem": {"allowWrite": ["."], "denyWrite": [".env"], "denyRead": ["~/secret"]},
    "network": {"allowedDomains": ["good.test"], "deniedDomains": []},
}


@pytest.fixture(scope="session")
def srt_directory(lab):
    """Root's checkout may be unreadable to the user, so the lab gets a view of its own."""
    fetched = os.environ["NSBOX_SRT"]
    if os.getuid() != 0:
        return fetched
    view = lab.directory / "srt"
    view.mkdir()
    enter = map(str, lab.enter(lab.near.pid, (0, 0)))
    subprocess.run([*enter, "mount", "--bind", "--read-only", fetched, view], check=True)
    return view


@pytest.fixture
def srt(net, srt_directory):
    directory = net.top / "bin"
    for name in TOOLS:
        assert shutil.which(name), f"this test needs {name}"
        net.symlink(directory / name, shutil.which(name))
    for name in "bwrap", "socat":
        net.symlink(directory / name, net.nsbox)
    settings = net.write(net.top / "srt.json", json.dumps(SETTINGS))
    env = {"PATH": str(directory), "TMPDIR": str(net.mkdir(net.top / "tmp"))}
    return lambda script: net.spawn(f"{srt_directory}/srt", "--settings", settings, "-c", script,
                                    env=env).finish()


def test_srt_has_nothing_but_the_links(net, srt):
    assert srt("echo inside").ok() == "inside\n"
    for name in "bwrap", "socat":
        (net.top / "bin" / name).unlink()
    srt("echo inside").fails("bwrap", "socat")


def test_writes(net, srt):
    net.files(".env")
    srt("echo text > allowed").ok()
    assert net.read("allowed") == "text\n"
    srt("echo text > .env").fails("Read-only file system")
    srt("echo text > ../outside/new").fails("Read-only file system")
    assert net.read(".env") == ".env" and not list(net.outside.iterdir())


def test_a_hidden_directory(net, srt):
    net.files("~/secret/key ~/open/note")
    assert srt("ls -A ~/secret; cat ~/open/note").ok() == "~/open/note"
    srt("cat ~/secret/key").fails("No such file")


def test_the_network(srt):
    assert srt("curl -sS http://good.test/").ok() == "hello good.test\n"
    assert srt("curl -sS -o /dev/null -w '%{http_code}' http://bad.test/").ok() == "403"
