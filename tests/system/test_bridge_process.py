"""The life and the confinement of the process that serves the network."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from kernel import find_process, is_dead, status_of, wait_for_process
from lab import IS_ROOT, allow, each_network
from world import PATIENCE, wait_until

pytest_plugins = ["lab"]
pytestmark = each_network
GOOD = allow("good.test")
BRIDGE = "nsbox-bridge"


def kill_bridge(running):
    bridge = wait_for_process(running.pid, BRIDGE)
    os.kill(bridge, signal.SIGKILL)
    wait_until(lambda: not status_of(bridge), "nsbox reaps the bridge")


def test_it_starts_with_the_first_client_and_is_confined(net):
    with open(net.write("private")) as private:
        running = net.start_client('print("up"); input()\nprint(get("http://good.test/")[0])\n'
                                   "input()", *GOOD, pass_fds=[private.fileno()])
    assert running.line() == "up" and not find_process(running.pid, BRIDGE)
    running.tell()
    assert running.line() == "200"
    bridge = wait_for_process(running.pid, BRIDGE)
    status, descriptors = status_of(bridge), Path(f"/proc/{bridge}/fd")
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    assert int(status["CapPrm"][0], 16) == (1 << 10 if net.is_root else 0)  # CAP_NET_BIND_SERVICE
    assert os.getsid(bridge) == bridge
    assert descriptors.stat().st_uid == 0  # not dumpable
    if IS_ROOT:
        held = []
        for fd in descriptors.iterdir():
            with contextlib.suppress(FileNotFoundError):  # The request's sockets are closing.
                held.append(os.readlink(fd))
        assert held
        assert not [name for name in held if name.startswith("/") and "/fdinfo/" not in name]
        assert f"pipe:[{os.fstat(running.stdout.fileno()).st_ino}]" not in held
    running.finish("\n").ok()
    assert not status_of(bridge)


@pytest.mark.only_as("user")
def test_if_it_dies_another_takes_over_with_the_same_rules(net):
    with net.write("control", "deny bad.test\n").open() as lines:
        running = net.start_client("""
            before = socket.gethostbyname("a.any.test")
            print(get("http://good.test/")[0])
            input()
            print(get("http://good.test/")[0], get("http://bad.test/")[0])
            print(get_directly("b.any.test", 80), socket.gethostbyname("b.any.test") == before)
            """, *allow("*.test"), f"--control-fd={lines.fileno()}", pass_fds=[lines.fileno()])
    assert running.line() == "200"
    kill_bridge(running)
    result = running.finish("\n")
    assert (result.code, result.out) == (0, "200 403\n200 False\n")
    assert result.err.startswith("nsbox: the network bridge ended (Killed)")


@pytest.mark.only_as("user")
def test_if_it_keeps_dying_nsbox_ends(net):
    running = net.start_client("""
        while True:
            print(get("http://good.test/")[0])
            input()
        """, *GOOD)
    for deaths in range(5):
        if deaths:
            running.tell()
        assert running.line() == "200"
        kill_bridge(running)
    running.wait(PATIENCE)
    result = running.finish()
    assert result.code == 125 and "the network bridge ended 5 times" in result.err


@pytest.mark.only_as("user")
def test_it_dies_with_nsbox(net):
    running = net.start_client('print(get("http://good.test/")[0]); input()', *GOOD)
    assert running.line() == "200"
    bridge = wait_for_process(running.pid, BRIDGE)
    running.kill()
    wait_until(lambda: is_dead(bridge), "the bridge ends")


@pytest.mark.only_as("root")
def test_connections_leave_no_descriptor_behind(net):
    running = net.start_client("""
        while True:
            for _ in range(30):
                get("http://good.test/"), get("http://bad.test/"), get("http://good.test:81/")
                socks5(b"good.test", 7000), proxy(b"GET"), outcome("good.test", 5432)
            print("done")
            input()
        """, *GOOD, *allow("x.test:5432"))
    assert running.line() == "done"
    descriptors = f"/proc/{wait_for_process(running.pid, BRIDGE)}/fd"
    wait_until(lambda: len(os.listdir(descriptors)) < 25, "only the fixed ones are left")
