"""nsbox started as socat."""

import signal

import pytest

from lab import HAS_IPV6
from world import PATIENCE, wait_until

pytest_plugins = ["lab"]
pytestmark = pytest.mark.only_as("user")
ECHO = """
    tunnels = [dial("127.0.0.1", 3128, b"%d" % i * 9999) for i in range(50)]
    for i, c in enumerate(tunnels):
        c.shutdown(socket.SHUT_WR)
        assert rest(c) == b"%d" % i * 9999"""


@pytest.fixture
def socat(net):
    link = net.symlink("socat", net.nsbox)
    return lambda *words, **options: net.spawn(link, *words, **options)


def wait_for_listener(net):
    wait_until(lambda: net.host("ss -Htl sport = 3128").out, "socat listens")


@pytest.mark.parametrize("listener", [
    "TCP-LISTEN:3128", "tcp4-listen:3128", "TCP6-LISTEN:3128,ipv6only=0"][:2 + HAS_IPV6])
def test_two_hops_through_a_unix_socket(net, socat, listener):
    outer = socat("UNIX-LISTEN:hop.sock,fork,reuseaddr",
                  "TCP:good.test:7000,keepalive,keepidle=10,keepintvl=5,keepcnt=3")
    inner = socat(f"{listener},fork,reuseaddr,backlog=4096", "UNIX-CONNECT:hop.sock")
    wait_until(lambda: net.host("ss -Hxl src hop.sock").out, "the outer one listens")
    wait_for_listener(net)
    net.spawn(*net.client_command(ECHO)).finish().ok()
    for process in outer, inner:
        process.terminate()
        assert process.finish().code == 128 + signal.SIGTERM
    assert not net.path("hop.sock").exists()


@pytest.mark.parametrize("port, greeting, code", [(5432, "near", 0), (81, "", 1)])
def test_without_fork_it_serves_one_client(net, socat, port, greeting, code):
    relay = socat("TCP-LISTEN:3128,reuseaddr", f"TCP:localhost:{port}")
    wait_for_listener(net)
    client = net.spawn(*net.client_command('print(outcome("127.0.0.1", 3128))'))
    assert client.finish().ok() == greeting + "\n"
    assert relay.finish().code == code


def test_standard_streams_through_a_proxy(net, socat, servers):
    echo = socat("-", "PROXY:good.test:x.test:1")
    out = echo.finish("GET /switch HTTP/1.1\r\n\r\n" + "x" * 500000).ok()
    assert out.startswith("HTTP/1.1 101") and out.count("x") == 500000
    address = "PROXY:good.test:bad.test:5432,proxyport=8888,proxyauth=me:"
    assert socat("-", address + "s3cret").line() == "far"
    refused = socat("-", address + "guess").finish("")
    refused.fails("socat: CONNECT bad.test:5432: the proxy answered 40")
    assert "guess" not in refused.err


def test_an_upload_goes_on_after_the_far_side_has_closed_its_own(net, socat):
    words = "-", "PROXY:good.test:x.test:1,proxyport=7004"
    upload = net.write("upload", bytes(20_000_000))  # A pipe could seem idle.
    late_read = ["strace", "-fqqo", "/dev/null", "-P", upload, "--seccomp-bpf", "-e", "trace=read",
                 "-e", "inject=read:delay_enter=1s:when=1"]
    with upload.open() as file:
        socat(*words, stdin=file, through=late_read).finish().ok()
    assert wait_until(lambda: net.lab.log("sink"), "the upload ends") == "20000000\n"
    assert socat(*words).wait(PATIENCE) == 0  # It ends though its input is open.
    wait_until(lambda: net.lab.log("sink") == "20000000\n0\n", "the server has seen that end")


@pytest.mark.parametrize("words, name", [
    (["TCP-LISTEN:3128", "EXEC:sh"], '"EXEC"'),
    (["TCP-LISTEN:3128,bind=127.0.0.1", "TCP:localhost:1"], '"bind"'),
    (["-d", "TCP-LISTEN:3128", "TCP:localhost:1"], '"-d"'),
    (["-", "TCP:localhost:1"], '"-" to "TCP"'),
    (["TCP-LISTEN:5432", "TCP:localhost:1"], "in use"),
])
def test_all_else_is_refused_by_name(socat, words, name):
    socat(*words).finish().fails(name)
