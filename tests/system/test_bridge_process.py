"""The life and the confinement of the process that serves the network."""

import contextlib
import os
import select
import signal

import pytest

from lab import IS_ROOT, allow, bridge_of, each_network
from world import wait_until

pytest_plugins = ["lab"]
pytestmark = each_network
GOOD = allow("good.test")
TWO_REQUESTS = """
    print(get("http://good.test/")[0])
    input()
    print(outcome("127.0.0.1", 1080), outcome("good.test", 80))
    """


def status_of(directory):
    return dict(line.split(":\t", 1) for line in (directory / "status").read_text().splitlines())


def kill_bridge(running):
    bridge = bridge_of(running)
    os.kill(int(bridge.name), signal.SIGKILL)
    wait_until(lambda: not bridge.exists(), "nsbox reaps the bridge")


def test_it_starts_with_the_first_client_and_is_confined(net):
    with open(net.write("private")) as private:
        running = net.start_client('print("up"); input()\nprint(get("http://good.test/")[0])\n'
                                   "input()", *GOOD, pass_fds=[private.fileno()])
    assert running.line() == "up" and not bridge_of(running)
    running.tell()
    assert running.line() == "200"
    bridge = bridge_of(running)
    status = status_of(bridge)
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapPrm"], 16) == (1 << 10 if net.is_root else 0)  # CAP_NET_BIND_SERVICE
    assert os.getsid(int(bridge.name)) == int(bridge.name)
    assert (bridge / "fd").stat().st_uid == 0  # not dumpable
    if IS_ROOT:
        held = []
        for fd in (bridge / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # The request's sockets are closing.
                held.append(os.readlink(fd))
        assert held
        assert not [name for name in held if name.startswith("/") and "/fdinfo/" not in name]
        assert f"pipe:[{os.fstat(running.stdout.fileno()).st_ino}]" not in held
    running.finish("\n").ok()
    assert not bridge.exists()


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
    running.wait(20)
    result = running.finish()
    assert result.code == 125 and "the network bridge ended 5 times" in result.err


@pytest.mark.only_as("user")
def test_it_dies_with_nsbox(net):
    running = net.start_client(TWO_REQUESTS, *GOOD)
    assert running.line() == "200"
    ended = os.pidfd_open(int(bridge_of(running).name))
    running.kill()
    wait_until(lambda: select.select([ended], [], [], 0)[0], "the bridge ends")
    os.close(ended)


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
    descriptors = bridge_of(running) / "fd"
    wait_until(lambda: len(os.listdir(descriptors)) < 25, "only the fixed ones are left")
