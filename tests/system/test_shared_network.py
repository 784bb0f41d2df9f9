"""The network with no namespaces, where the command shares loopback with its neighbours."""

import errno
import shutil
import textwrap
from socket import MSG_FASTOPEN

import pytest

from calls import BUILDS, only_x86
from kernel import needs_abi_9
from lab import FAR, HAS_IPV6, NEAR, allow

pytest_plugins = ["lab"]
pytestmark = pytest.mark.back_ends("landlock")
as_user = pytest.mark.only_as("user")
with_ipv6 = pytest.mark.skipif(not HAS_IPV6, reason="this kernel has no IPv6")
GOOD = allow("good.test", "*.any.test")
HELPERS = """
import errno, os
from socket import *
def error_of(act, *arguments):
    try:
        act(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
def reaches(server, host, family=AF_INET):
    with socket(family) as client:
        if client.connect_ex((host, server.getsockname()[1])):
            return False
        client.sendall(b"x")
        return server.accept()[0].recv(1) == b"x"
"""


def with_helpers(code):
    """`socket` is the class in the test's code, and stays the module in lab_client.py."""
    return f"exec({HELPERS + textwrap.dedent(code)!r}, dict(globals()))"


def client(net, code, *flags, **options):
    return net.client(with_helpers(code), *flags, **options)


def start(net, code, *flags):
    return net.start_client(with_helpers(code), *flags)


def neighbour(net, code):
    return net.spawn(*net.client_command(with_helpers(code)))


def test_nothing_around_it_is_reached(net):
    code = f"""
        print(*(outcome(host, 5432) for host in
                ("127.0.0.1", "127.0.0.9", "0.0.0.0", "::ffff:127.0.0.1", "{NEAR}", "{FAR}")))"""
    assert client(net, code, "--mode=host").ok() == "near near near near near far\n"
    refused = "ConnectionRefusedError " * 4 + "OSError OSError\n"
    assert client(net, code, "--mode=none").ok() == refused
    result = client(net, code, *allow("*.any.test"), "--violations")
    assert result.out == refused and f"deny network-outbound {FAR}:5432" in result.err
    client(net, 'assert get("http://localhost:8080/")[0] == get("http://0.0.0.0/")[0] == 403',
           *GOOD).ok()


@pytest.mark.parametrize("mode", ["filtered", "none"])
def test_only_tcp_sockets_exist_and_stay_on_loopback(net, mode):
    client(net, f"""
        for family in AF_INET, AF_INET6:
            for kind in [(SOCK_DGRAM, 136), (SOCK_DGRAM, IPPROTO_ICMP), (SOCK_RAW, IPPROTO_TCP),
                         (SOCK_STREAM, IPPROTO_SCTP), (SOCK_SEQPACKET, 0), (SOCK_STREAM, 262)]:
                assert error_of(socket, family, *kind) == "EPROTONOSUPPORT", kind
        assert error_of(socket, AF_PACKET, SOCK_RAW) == error_of(socket, AF_UNIX) == "EPERM"
        assert error_of(socket, AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK) == "EPROTONOSUPPORT"
        udp, query = socket(type=SOCK_DGRAM), b"id\\1\\0\\0\\1" + bytes(6) + b"\\1x\\0\\0\\1\\0\\1"
        for place in ("127.0.0.1", 53), ("{FAR}", 53):
            assert error_of(udp.connect, place) == error_of(udp.bind, ("", 0)) == "EPERM"
            assert error_of(udp.sendto, query, place)
            assert error_of(udp.sendmsg, [query], [], 0, place)
        assert if_nametoindex("lo") == 1
        s = socket()
        for place in ("127.0.0.1", 8080), ("{FAR}", 8080):
            data = request("GET /", "Host: h\\r\\n")
            assert error_of(s.sendto, data, MSG_FASTOPEN, place) == "ENOTSUP"
            assert error_of(s.sendmsg, [data], [], MSG_FASTOPEN, place) == "ENOTSUP"
        assert error_of(s.setsockopt, SOL_SOCKET, SO_BINDTODEVICE, b"wire") == "EPERM"
        assert error_of(s.setsockopt, SOL_SOCKET, SO_BINDTODEVICE, b"") == "EPERM"
        s.setsockopt(IPPROTO_TCP, 30, 1)  # TCP_FASTOPEN_CONNECT
        assert s.getsockopt(IPPROTO_TCP, 30) == 0
        """, f"--mode={mode}").ok()
    assert net.lab.log("http") == net.lab.log("dns") == ""


@as_user
@only_x86
@pytest.mark.parametrize("call", [
    *(f"102 {operation} @1,0,0,0" for operation in (2, 3, 4, 11, 14, 16, 20)),  # socketcall
    "361 1 0 0", "362 1 0 0", "363 1 0", f"369 1 0 0 {MSG_FASTOPEN:d}", f"370 1 0 {MSG_FASTOPEN:d}",
    f"345 1 0 0 {MSG_FASTOPEN:d}", "366 1 1 15"])
def test_32_bit_calls_do_not_reach_the_kernel(net, call):
    program = net.program("call", *BUILDS["i386"][1])
    assert net.spawn(program, *call.split()).finish().code == errno.ENOTSOCK
    assert net.run(program, *call.split()).code == errno.ENOSYS


def test_netlink_can_be_read_and_not_written(net):
    assert "wire" in net.sh("ip -br address").ok()
    net.sh("ip address add 10.99.0.50/24 dev wire").fails("Operation not permitted")


def test_its_servers_listen_on_loopback_only(net):
    running = start(net, f"""
        unbound = socket()
        unbound.listen()
        servers = [unbound, create_server(("", 0)), create_server(("{NEAR}", 0))]
        for server in servers:
            assert all(reaches(server, host) for host in ("127.0.0.1", "0.0.0.0", "{NEAR}"))
        assert error_of(socket().bind, ("{FAR}", 0)) == "EADDRNOTAVAIL"
        print([server.getsockname()[1] for server in servers])
        input()""", "--mode=none")
    neighbour(net, f"""
        for port in {running.line()}:
            assert socket().connect_ex(("127.0.0.1", port)) == 0
            assert outcome("{NEAR}", port) == "ConnectionRefusedError"
        """).finish().ok()
    running.finish("\n").ok()


@as_user
@with_ipv6
def test_ipv6_servers(net):
    """The ports are fixed where the kernel could pick one number for both families."""
    client(net, """
        both = create_server(("::", 0), family=AF_INET6, dualstack_ipv6=True)
        assert both.getsockname()[0] == "::ffff:127.0.0.1"
        assert reaches(both, "127.0.0.1") and reaches(both, "::1", AF_INET6)
        only = create_server(("::", 9006), family=AF_INET6)
        assert only.getsockname()[0] == "::1"
        assert reaches(only, "::", AF_INET6) and not reaches(only, "127.0.0.1")
        assert not reaches(create_server(("", 9004)), "::1", AF_INET6)
        """).ok()


@as_user
@pytest.mark.parametrize("end", ["close()", "shutdown(SHUT_RDWR)"])
def test_a_port_that_passes_to_a_neighbour_is_closed_to_it(net, end):
    running = start(net, f"""
        server = create_server(("127.0.0.1", 0))
        port = server.getsockname()[1]
        assert reaches(server, "127.0.0.1")
        server.{end}
        print(port)
        input()
        print(outcome("127.0.0.1", port), get(f"http://127.0.0.1:{{port}}/")[0])""", *GOOD)
    other = neighbour(net, f's = create_server(("127.0.0.1", {running.line()})); print(); input()')
    other.line()
    assert running.finish("\n").ok() == "ConnectionRefusedError 403\n"
    other.finish("\n").ok()


@as_user
def test_it_cannot_share_a_neighbours_port(net):
    other = neighbour(net, """
        server = create_server(("", 0), reuse_port=True)
        print(server.getsockname()[1])
        input()""")
    code = f'print(error_of(lambda: create_server(("127.0.0.1", {other.line()}), reuse_port=True)))'
    assert client(net, code, "--mode=host").ok() == "None\n"
    assert client(net, code).ok() == "EADDRINUSE\n"


@as_user
def test_neighbours_cannot_use_its_proxy(net):
    listening = "ss -Hltn | awk '{print $4}'"
    before = set(net.host(listening).ok().split())
    running = start(net, """
        for _ in range(2):
            print(get("http://good.test/inside")[0])
            input()""", *GOOD)
    assert running.line() == "200"
    (listener,) = set(net.host(listening).ok().split()) - before
    other = neighbour(net, f"""
        assert outcome("127.0.0.1", 3128) == "ConnectionRefusedError"
        c = socket()  # The reset can come at any of the three steps.
        early = (error_of(c.connect, ("127.0.0.1", {listener.split(":")[1]}))
                 or error_of(c.sendall, request("GET http://good.test/outside")))
        print()
        assert (early or error_of(c.recv, 1)) == "ECONNRESET"
        """)
    other.line()
    assert running.finish("\n\n").ok() == "200\n"
    other.finish().ok()
    assert "outside" not in net.lab.log("http")


@as_user
def test_sockets_behave_as_usual(net):
    client(net, """
        import select
        with socket() as probe:
            probe.bind(("127.0.0.1", 0))
            place = probe.getsockname()
        server, rival, early = socket(), socket(), socket()
        server.bind(place)
        assert error_of(rival.bind, place) == "EADDRINUSE"
        assert error_of(early.connect, place) == "ECONNREFUSED"
        server.listen()
        server.listen()
        early.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        early.bind(("", 0))
        early.setblocking(False)
        twin, events = early.dup(), select.epoll()
        events.register(early, select.EPOLLIN)
        assert error_of(early.connect, place) == "EINPROGRESS"
        accepted, peer = server.accept()
        assert error_of(early.connect, ("127.0.0.1", 5432)) == "EISCONN"
        assert peer == twin.getsockname() and twin.getsockopt(IPPROTO_TCP, TCP_NODELAY)
        accepted.send(b"x")
        assert events.poll(20) and twin.recv(1) == b"x" and not os.get_inheritable(twin.fileno())
        early.close(), twin.close()
        assert accepted.recv(1) == b""
        assert error_of(socket().bind, ("", 3128)) == "EADDRINUSE"
        """).ok()


@as_user
def test_workers_can_all_call_listen_on_one_socket(net):
    assert client(net, """
        from concurrent.futures import ThreadPoolExecutor
        def work(server):
            server.listen()
            return server.getsockopt(SOL_SOCKET, SO_ACCEPTCONN)
        with ThreadPoolExecutor(4) as pool:
            print({listens for _ in range(300) for listens in pool.map(work, [socket()] * 4)})
    """).ok() == "{1}\n"


@as_user
def test_closed_sockets_do_not_use_the_broker_up(net):
    client(net, """
        for _ in range(1000):
            socket().close()
        assert reaches(create_server(("", 0)), "127.0.0.1")
        """, through=["prlimit", "--nofile=128"]).ok()


@as_user
def test_a_signal_ends_a_connect_that_waits(net):
    assert client(net, """
        import signal
        server = create_server(("127.0.0.1", 0), backlog=0)
        first = create_connection(server.getsockname())
        signal.signal(signal.SIGALRM, lambda *_: os._exit(7))
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        create_connection(server.getsockname())
        """).code == 7


@as_user
@pytest.mark.parametrize("rule, outside", [("9000", "127.0.0.1"), ("0.0.0.0:9000:9000", NEAR)])
@pytest.mark.parametrize("address", ["", "127.0.0.1", "::1"][:2 + HAS_IPV6])
def test_a_port_is_published_under_its_own_number(net, rule, outside, address):
    running = start(net, f"""
        family = AF_INET6 if ":" in "{address}" else AF_INET
        serve = lambda: create_server(("{address}", 9000), family=family)
        server = serve()
        assert server.getsockname()[1] == 9000 and error_of(serve) == "EADDRINUSE"
        assert reaches(server, "{address or "127.0.0.1"}", family)
        print("up")
        server.accept()[0].sendall(b"inside")""", f"--publish={rule}")
    assert running.line() == "up"
    net.run(f"--publish={rule}", "true").refused("9000", "in use")
    assert neighbour(net, f'print(outcome("{outside}", 9000))').finish().ok() == "inside\n"
    running.finish().ok()


@as_user
def test_a_published_port_leads_to_no_neighbour(net):
    running = net.start("--publish=9000:5432", "sh", "-c", "echo up; read _")
    assert running.line() == "up"
    seen = neighbour(net, 'print(outcome("127.0.0.1", 9000))').finish().ok()
    assert seen == "ConnectionResetError\n"
    running.finish("\n").ok()


@as_user
def test_clients_that_ignore_the_proxy(net):
    result = client(net, f"""
        import asyncio
        async def greeting():
            return await (await asyncio.open_connection("a.any.test", 5432))[0].read()
        assert asyncio.run(greeting()) == b"far\\n" and get_directly("b.any.test", 8080) == 200
        assert outcome("{FAR}", 5432) == "far" and outcome("{FAR}", 80) == "OSError"
        assert outcome("secret.test", 80) == "gaierror"
        assert outcome("a.any.test", 22) == "ConnectionRefusedError"
        assert outcome("198.18.9.9", 5432) == "ConnectionRefusedError"
        """, *allow("*.any.test", f"{FAR}:5432"), "--denied-domains=*.any.test:22", "--violations")
    assert result.code == 0 and "a.any.test:22 (host is on the deny list)" in result.err, result
    assert "secret.test (" in result.err and "corp" not in result.err
    assert set(net.lab.log("dns").split()) == {"a.any.test", "b.any.test"}


@as_user
def test_an_address_in_the_hosts_file_is_open_if_all_its_names_are(net):
    code = 'print(outcome("good.test", 5432), outcome("bad.test", 5432))'
    assert client(net, code, *allow("good.test", "bad.test")).ok() == "far OSError\n"
    assert client(net, code, *allow("*.good.test", "bad.test")).ok() == "OSError far\n"


@as_user
def test_the_parents_password_is_not_in_nsboxs_command_line(net):
    running = net.start(*GOOD, f"--parent-proxy=me:s3cret@{FAR}:8080", "--", "sh", "-c",
                        'curl -sS http://good.test/; read pid; cat "/proc/$pid/cmdline"; echo a@b')
    assert running.line() == "hello good.test" and "Basic bWU6czNjcmV0" in net.lab.log("http")
    seen = running.finish(f"{running.pid}\n").ok()
    assert "--allowed-domains" in seen and "s3cret" not in seen and seen.endswith("a@b\n")


JAVA = """
import java.net.*;
public class Get {
    public static void main(String[] words) throws Exception {
        NetworkInterface.getByName("lo").getInterfaceAddresses();
        try (var own = new ServerSocket(0)) {
            new Socket("localhost", own.getLocalPort()).close();
        }
        System.out.write(new URL(words[0]).openStream().readAllBytes());
    }
}"""
CLIENTS = {
    "curl": "curl -sS --noproxy '*' $URL",
    "node": "node --no-warnings -e \"fetch('$URL').then(r => r.text()).then(console.log)\"",
    "urllib": "no_proxy='*' python3 -c \"import urllib.request as r; "
              "print(r.urlopen('$URL').read().decode())\"",
    "javac": "java -XX:-UsePerfData Get.java $URL",
}


@as_user
@pytest.mark.parametrize("name", CLIENTS)
def test_real_clients(net, name):
    if name == "javac" and not shutil.which(name):
        pytest.skip("no JDK is installed")
    net.write("Get.java", JAVA)
    script = f"""
        if (URL=http://two.test/; {CLIENTS[name]}) 2>/dev/null; then exit 1; fi
        URL=http://a.any.test/; {CLIENTS[name]}"""
    assert net.sh(script, *GOOD).ok().strip() == "hello a.any.test"


@as_user
def test_git_over_ssh(net, servers):
    key = net.write("key", (servers / "user_key").read_text(), 0o600)
    known = net.write("known", "* " + (servers / "host_key.pub").read_text())
    script = f'cd "$TMPDIR"; git clone -q tester@a.any.test:{servers}/www/repo.git; cat repo/file'
    env = {"GIT_SSH_COMMAND": f"ssh -i {key} -oUserKnownHostsFile={known}"}
    assert net.sh(script, *GOOD, env=env).ok() == "cloned\n"


UNIX = """
    def try_unix(name):
        return error_of(socket(AF_UNIX).connect, name)
    for name in "own.sock", os.environ["TMPDIR"] + "/own.sock", "\\0own":
        server = create_server(name, family=AF_UNIX)
        assert server.getsockname() in (name, name.encode()) and try_unix(name) is None
    ear, mouth = socket(AF_UNIX, SOCK_DGRAM), socket(AF_UNIX, SOCK_DGRAM)
    ear.bind("ear.sock")
    mouth.sendto(b"x", "ear.sock")
    assert ear.recv(1) == b"x" and error_of(socket(AF_UNIX).bind, ".bashrc")
    print(try_unix(os.environ["HOSTS"]), try_unix("\\0neighbour"), try_unix("absent"))"""


@as_user
@pytest.mark.parametrize("mode", ["filtered", "host"])
@pytest.mark.parametrize("flag, expected", [
    ("--unix-sockets=all", "None None"),
    pytest.param("--unix-sockets=private", "EACCES EPERM", marks=needs_abi_9),
    pytest.param("--allow-unix-sockets={}", "None EPERM", marks=needs_abi_9)])
def test_unix_sockets(net, mode, flag, expected):
    other = neighbour(net, 's = create_server("\\0neighbour", family=AF_UNIX); print(); input()')
    other.line()
    hosts = net.lab.directory / "near.sock"
    flags = flag.format(hosts), f"--mode={mode}", "--allow-write=."
    assert client(net, UNIX, *flags, env={"HOSTS": hosts}).ok() == f"{expected} ENOENT\n"
    assert not net.path(".bashrc").exists()


@as_user
def test_a_hidden_unix_socket_stays_closed(net):
    path = net.lab.directory / "near.sock"
    code = f'print(error_of(socket(AF_UNIX).connect, "{path}"))'
    assert client(net, code, "--unix-sockets=all").ok() == "None\n"
    assert client(net, code, "--unix-sockets=all", f"--deny-read={path}").ok() == "EACCES\n"


@pytest.mark.only_as("root")
def test_a_named_user_can_serve_a_port_that_root_published(net):
    client(net, 'assert reaches(create_server(("", 9000)), "127.0.0.1")',
           "--user=tester", "--publish=0.0.0.0:9000:9000").ok()
