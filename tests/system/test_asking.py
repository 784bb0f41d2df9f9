"""Reports about the network, and the answers that --control-fd gives."""

import json
import re
import socket

import pytest

from lab import allow, each_network, own_network
from world import CHECKOUT, PYTHON, read_line

pytest_plugins = ["lab"]
pytestmark = each_network

NOT_ALLOWED = "host is not on the allow list"
FETCH_EACH_LINE = """
    import sys
    for host in sys.stdin:
        print(get(f"http://{host.strip()}/")[0])
"""


def test_violations_name_hosts_lookups_and_reasons(net):
    result = net.client("""
        assert get("http://good.test/")[0] == 200
        assert "No <b>" in get("http://bad.test/")[1]
        for _ in 1, 2:
            assert get("http://other.test:81/")[0] == get("http://[2001:db8::1]/")[0] == 403
        assert outcome("looked-up.test", 443) == "gaierror"
    """, "--violations", *allow("good.test"), '--denied-domains=bad.test "No <b>"')
    assert result.code == 0 and result.err.splitlines()[1:-1] == [
        r"deny network-outbound bad.test:80 (No \x3cb>)",
        f"deny network-outbound other.test:81 ({NOT_ALLOWED})",
        f"deny network-outbound [2001:db8::1]:80 ({NOT_ALLOWED})",
        f"deny network-outbound looked-up.test ({NOT_ALLOWED})",
    ]


def test_an_ignored_ipv6_address_hides_no_other_host(net):
    result = net.client("""
        assert get("http://[2001:db8::1]/")[0] == get("http://192.0.2.1/")[0] == 403
    """, "--violations", "--ignore-violations=[2001:db8::1]:80")
    assert result.code == 0 and result.err.splitlines()[1:-1] == [
        f"deny network-outbound 192.0.2.1:80 ({NOT_ALLOWED})"]


@own_network
def test_suggested_hosts_work_and_no_denied_one_is_offered(net):
    code = """
        print(*(get(f"http://{host}/")[0] for host in ("good.test:8080", "bad.test", "loop.test")))
        print(outcome("api.good.test", 81))
    """
    flags = "--denied-domains=bad.test", *allow("loop.test")
    first = net.client(code, "--suggest", *flags)
    assert first.out == "403 403 403\ngaierror\n"
    assert re.findall("= (.*)", first.err) == ["good.test:8080", "api.good.test"]
    second = net.client(code, net.policy(first.err), *flags)
    assert second.ok() == "200 403 403\nConnectionRefusedError\n"


def test_asking_over_one_socket(net):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        fd = theirs.fileno()
        run = net.start_client(FETCH_EACH_LINE, "--ask", f"--events-fd={fd}", f"--control-fd={fd}",
                               pass_fds=[fd])

        def event():
            return json.loads(read_line(ours.fileno()))

        def about(host, name, **more):
            return {"event": name, "kind": "network", "host": host, "port": 80, **more}

        assert event()["event"] == "start"
        run.tell("good.test")
        assert event() == about("good.test", "ask")
        ours.sendall(b"deny good.test now\ndeny other.test\nallow good.")
        ours.sendall(b"test:80\n")
        assert event()["kind"] == "control"
        assert (run.line(), event()) == ("200", about("good.test", "allow"))
        run.tell("bad.test")
        assert event() == about("bad.test", "ask")
        ours.sendall(b"deny *.test\n")
        denial = about("bad.test", "deny", reason="host is on the deny list")
        assert (run.line(), event()) == ("403", denial)
        result = run.finish("good.test\n")
    assert result.out == "403\n"
    assert re.fullmatch(r"nsbox: --control-fd: line 1 is ignored: .*\n", result.err)


def test_an_answer_for_one_connection(net):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        fd = theirs.fileno()
        flags = f"--events-fd={fd}", f"--control-fd={fd}"
        run = net.start_client("""
            ask = request("GET http://good.test/")
            first, second = proxy(ask), proxy(ask)
            get("http://api.good.test/")  # By now the bridge has seen both.
            print(response(first)[0])
            first.sendall(ask)
            print(response(first)[0], response(second)[0])
            print(get("http://good.test/")[0], status(proxy(request("CONNECT localhost:5432"))))
            """, "--ask", *allow("api.good.test"), *flags, pass_fds=[fd])

        def wait_for(name, host):
            while (event := json.loads(read_line(ours.fileno())))["event"] != name:
                pass
            assert event["host"] == host

        wait_for("ask", "good.test")
        wait_for("allow", "api.good.test")
        ours.sendall(b"allow-once other.test\nallow-once good.test:80\n")
        assert run.line() == "200"
        for answer, host in ("deny", "good.test"), ("allow", "good.test"), ("allow", "localhost"):
            wait_for("ask", host)
            ours.sendall(f"{answer}-once {host}\n".encode())
        assert run.finish().ok() == "200 403\n200 200\n"


def test_lines_that_are_there_at_launch_hold_at_once(net):
    with net.write("control", "allow *.test\r\ndeny bad.test").open() as file:
        result = net.client(FETCH_EACH_LINE, f"--control-fd={file.fileno()}",
                            pass_fds=[file.fileno()], input="bad.test\ngood.test\n")
    assert result.ok() == "403\n200\n"


def test_a_line_with_no_bridge_to_take_it_is_reported(world):
    world.write("control", "deny bad.test\n")
    result = world.host("nsbox --mode=none --control-fd=3 true 3<control")
    assert result.code == 0 and "mode = filtered" in result.err


def test_the_example_in_the_manual(net):
    example = (CHECKOUT / "docs/embedding.md").read_text().split("```python")[1].split("```")[0]
    command = net.client_command(FETCH_EACH_LINE + "    open('../outside/x', 'w')")
    result = net.spawn(PYTHON, net.write("embed.py", example), "good.test", *command).finish(
        "good.test\nbad.test\n")
    assert (result.code, result.out) == (1, "200\n403\n")
    assert re.findall("refused: '(.*?)'", result.err) == ["bad.test", f"{net.outside}/x"]


@pytest.mark.only_as("user")
@own_network
def test_another_listener_turns_only_file_reports_off(net):
    result = net.client("""
        open("made", "w")
        try: open("../outside/x", "w")
        except OSError: print(get("http://bad.test/")[0])
    """, "--allow-write=.", "--violations", through=[net.program("listening")])
    warning, *block = result.err.splitlines()
    assert result.out == "403\n" and net.path("made").exists()
    assert warning.startswith("nsbox: file reports are off")
    assert block[1:-1] == [f"deny network-outbound bad.test:80 ({NOT_ALLOWED})"]
