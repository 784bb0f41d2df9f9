"""The proxy ports: HTTP, CONNECT and SOCKS, the decision and the address check."""

import signal

import pytest

from kernel import children_of, is_dead, is_stopped, wait_for_process
from lab import FAR, FAR6, HAS_IPV6, allow, each_network, own_network
from world import wait_until

pytest_plugins = ["lab"]
pytestmark = [pytest.mark.only_as("user"), each_network]
GOOD = allow("good.test")


@own_network
def test_both_ports_speak_every_protocol(net):
    script = """
        for port in 3128 1080; do for kind in http socks4 socks4a socks5 socks5h; do
            curl -sS -p -x $kind://127.0.0.1:$port http://good.test/
            curl -s -p -x $kind://127.0.0.1:$port http://bad.test/ || echo refused
        done; done
        curl -sS http://good.test/"""
    assert net.sh(script, *GOOD).ok() == "hello good.test\nrefused\n" * 10 + "hello good.test\n"


def test_refusals_give_the_reason_and_look_nothing_up(net):
    policy = net.policy("""
        [network]
        allowed_domains = *.any.test
        denied_domains = a.any.test "ask first", b.any.test""")
    net.client(r"""
        blocked = "Connection blocked by network allowlist: %s\n"
        assert get("http://a.any.test/") == (403, blocked % "ask first")
        assert get("http://B.any.test./") == (403, blocked % "host is on the deny list")
        assert get("http://any.test/") == (403, blocked % "host is not on the allow list")
        for host in "d\0.any.test", "d.any.test@any.test", "d..any.test", "d.any.test:0", "":
            assert get(f"http://{host}/") == (403, blocked % "malformed host")
        assert "X-Proxy-Error: blocked-by-allowlist\r\n" in head(proxy(request("CONNECT x:1")))
        assert socks5(b"a.any.test", 80)[0] == socks5(b"x\0.any.test", 80)[0] == 2
        assert get("http://C.any.test./") == (200, "hello c.any.test\n")
        """, policy).ok()
    assert set(net.lab.log("dns").split()) == {"c.any.test"}


def test_only_a_name_that_a_rule_spells_out_is_tried_under_the_search_domains(net):
    net.client("""
        assert get("http://wiki/")[0] == get("http://a.wiki/")[0] == 502
        assert get("http://good.test/")[0] == get("http://a.any.test/")[0] == 200
        """, *allow("*"), "--denied-domains=*.corp.test").ok()
    assert set(net.lab.log("dns").split()) == {"wiki", "a.wiki", "a.any.test"}
    net.client('assert get("http://wiki/")[0] == 200', *allow("wiki")).ok()


def test_an_answer_too_long_for_a_datagram(net):
    if b"GLIBC_TUNABLES" not in net.nsbox.read_bytes():
        pytest.skip("before 1.2.4, musl asks no name server over TCP")
    net.client('assert get("http://long.any.test/")[0] == 200', *allow("*.any.test")).ok()


def test_unreachable_hosts(net):
    net.client("""
        assert get("http://good.test:81/")[0] == get("http://unknown.test/")[0] == 502
        assert get("http://good.test/garbage")[0] == get("http://good.test/switch")[0] == 502
        assert socks5(b"good.test", 81)[0] == 5 and socks5(b"unknown.test", 80)[0] == 4
        assert socks5(b"192.0.2.1", 80)[0] == 3 and socks5(b"good.test", 80, command=2)[0] == 7
        """, *allow("*")).ok()


def test_only_checked_addresses_are_dialled(net):
    net.client("""
        for host in "loop.test", "localhost", "127.1", "0x7f000001", "[::ffff:127.0.0.1]":
            assert "resolved to a loopback address" in get(f"http://{host}/")[1]
        for host in "self.test", "10.99.0.1", "[64:ff9b::10.99.0.1]":
            assert "own addresses" in get(f"http://{host}/")[1]
        assert rest(tunnel("mixed.test:5432")) == rest(tunnel("two.test:5432")) == b"far\\n"
        """, *allow("*")).ok()
    for flag in "--denied-resolved-addresses=10.99.0.0/24", f"--denied-domains={FAR}":
        net.client('assert "a denied address" in get("http://good.test/")[1]', *GOOD, flag).ok()
    net.client('assert rest(tunnel("self.test:5432")) == b"near\\n"',
               *allow("self.test", "10.99.0.1")).ok()


@pytest.mark.skipif(not HAS_IPV6, reason="this kernel has no IPv6")
def test_ipv6(net):
    net.client(f"""
        assert get("http://[FD99:0::2]/") == (200, "hello [{FAR6}]\\n")
        assert outcome("six.test", 5432) == outcome("{FAR6}", 5432) == "far"
        assert "own addresses" in get("http://[fd99::1]/")[1]
        """, *allow("*:80", "six.test:5432", f"[{FAR6}]:5432")).ok()


def test_each_request_is_judged_and_names_its_own_host(net):
    net.client(r"""
        hidden = request("GET http://bad.test/")
        c = proxy(request("GET http://good.test/mirror", "Host: bad.test\r\n")
                  + request("POST http://good.test/", f"Content-Length: {len(hidden)}\r\n") + hidden
                  + request("HEAD http://good.test/") + request("GET http://good.test/chunked")
                  + request("GET http://good.test:8080/", "Upgrade: websocket\r\n") + hidden)
        assert response(c) == (200, "GET /mirror HTTP/1.1\r\nHost: good.test\r\n")
        assert response(c) == (200, hidden.decode())
        assert status(c) == status(c) == 200 and head(c) == "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
        assert response(c) == (200, "hello good.test:8080\n")
        assert response(c)[0] == 403 and rest(c) == b""
        """, *GOOD).ok()
    assert "bad.test" not in net.lab.log("http")


def test_bad_input_costs_only_its_connection(net):
    net.client(r"""
        kept, stalled = tunnel("good.test:7000"), proxy(b"GET http://go")
        post, chunked = "POST http://good.test/", "Transfer-Encoding: chunked\r\n"
        for data in (request(post, chunked + "Content-Length: 1\r\n"), b"GET / HTTP/1.1\n\n",
                     request(post, chunked) + b"zz\r\n", b"\x16\x03\x01"):
            assert status(proxy(data)) == 400
        assert status(proxy(request(post, "X: " + "y" * 65400 + "\r\n"))) == 200
        assert status(proxy(request(post, "X: " + "y" * 200000 + "\r\n"))) == 431
        assert rest(proxy(b"\5\1\2")) == b"\5\xff"
        kept.sendall(b"still")
        assert read(kept, 5) == b"still"
        """, *GOOD).ok()


def test_messages_that_come_a_byte_at_a_time(net):
    net.client(r"""
        import time
        for opening, answer in ((b"\5\1\0\5\1\0\3\x09good.test\0P", 12),
                                (b"\4\1\0P\0\0\0\1\0good.test\0", 8), (b"", 0)):
            c = proxy(b"")
            c.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for byte in opening + request("PUT http://good.test/",
                                          "Host: x\r\nContent-Length: 2\r\n") + b"ok":
                c.send(bytes([byte]))
                time.sleep(0.0005)
            read(c, answer)
            assert response(c) == (200, "ok")
        """, *GOOD).ok()


def test_uploads_streams_and_upgrades_pass_unharmed(net):
    net.sh("""
        cd "$TMPDIR"; head -c 3000000 /dev/urandom > big
        curl -sS --data-binary @big http://good.test/ | cmp - big
        curl -sS --data-binary @big -H 'Transfer-Encoding: chunked' http://good.test/ | cmp - big
        test "$(curl -sS http://good.test/until-close)" = 'all of it'
        """, *GOOD).ok()
    net.client(r"""
        c = proxy(request("GET http://good.test/switch", "Upgrade: websocket\r\n") + b"early ")
        c.sendall(b"late")
        c.shutdown(socket.SHUT_WR)
        assert status(c) == 101 and rest(c) == b"early late"
        proxy(request("GET http://good.test/poll") * 2).close()
        c = proxy(request("GET http://good.test/") * 2)
        c.shutdown(socket.SHUT_WR)
        assert rest(c).count(b"hello") == 2
        c = tunnel("good.test:7000")
        c.send(b"a!", socket.MSG_OOB)
        c.sendall(b"b")
        assert read(c, 2) == b"ab"
        """, *GOOD).ok()
    wait_until(lambda: "the end" in net.lab.log("poll"), "the server learns that its client left")


def test_more_stalled_tunnels_than_pipes(net):
    net.client("""
        import os
        data, tunnels = os.urandom(1 << 23), [tunnel("good.test:7000") for _ in range(24)]
        for c in tunnels:
            c.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        sizes = [0] * len(tunnels)
        for _ in range(100):
            for i, c in enumerate(tunnels):
                c.setblocking(False)
                try:
                    sizes[i] += c.send(data[sizes[i]:sizes[i] + (1 << 17)])
                except BlockingIOError:
                    pass
        for c, size in reversed(list(zip(tunnels, sizes))):
            c.settimeout(20)
            c.shutdown(socket.SHUT_WR)
            assert rest(c) == data[:size]
        """, *GOOD).ok()


def test_a_slow_lookup_delays_no_other(net):
    net.client("""
        import select
        slow = [proxy(request(f"CONNECT slow{i}.any.test:80")) for i in range(40)]
        assert get("http://quick.any.test/")[0] == 200
        assert not select.select(slow, [], [], 0)[0]
        """, *allow("*.any.test")).ok()


def test_clients_past_the_limit_wait(net):
    net.client("""
        import select
        clients = [proxy(request("CONNECT good.test:7000")) for _ in range(80)]
        assert status(clients[0]) == 200
        assert not select.select(clients[-1:], [], [], 0.1)[0]
        clients[0].close()
        for c in clients[1:]:
            assert status(c) == 200
            c.close()
        """, *GOOD, through=["prlimit", "--nofile=128"]).ok()


def test_a_client_that_left_frees_its_place_though_the_server_stays(net):
    net.client("""
        import struct
        for _ in range(60):
            for c in proxy(request("GET http://good.test:7002/")), tunnel("good.test:7002"):
                c.shutdown(socket.SHUT_WR)
                assert get("http://good.test/")[0] == 200  # by now the half-close is passed on
                c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                c.close()
        """, *GOOD, through=["prlimit", "--nofile=128"]).ok()


@own_network
def test_the_leg_inside_is_probed_and_not_paced(net):
    net.client("""
        import subprocess
        waiting = proxy(b"")
        assert get("http://bad.test/")[0] == 403  # by now the first one is accepted
        seen = subprocess.getoutput("ss -Htoi state established sport = 3128")
        assert "keepalive" in seen and "reno" in seen, seen
        """).ok()


def test_what_is_sent_just_before_the_exit_arrives(net):
    net.client("""
        import os
        dial("good.test", 7001, bytes(2_000_000))
        os._exit(0)
        """, *allow("good.test:7001")).ok()
    assert wait_until(lambda: net.lab.log("sink"), "the upload ends") == "2000000\n"


def upload(port, before_end="pass"):
    """A client that sends more than the peer has room for, says so, and ends."""
    return f"""
        import os
        c = dial("good.test", {port}, bytes(3_500_000))
        print("sent")
        {before_end}
        os._exit(0)"""


def test_a_slow_upload_outlasts_the_command(net):
    assert net.client(upload(7003), *allow("good.test:7003")).err == ""
    assert wait_until(lambda: net.lab.log("sink"), "the upload ends") == "3500000\n"


@pytest.mark.parametrize("flags, reason", [([], "took nothing"), (["--timeout=8"], "had to end")])
def test_an_upload_that_is_cut_is_named(net, flags, reason):
    result = net.client(upload(7002), *allow("good.test:7002"), *flags)
    assert result.code == 0 and "good.test:7002 was cut short" in result.err, result
    assert reason in result.err


@pytest.mark.parametrize("is_late", [False, True], ids=["prompt", "late"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_wait_for_an_upload(world, net, number, is_late):
    if is_late and world.back_end == "landlock":
        pytest.skip("with no namespaces, the broker does not end while nsbox is stopped")
    running = net.start_client(upload(7002, "input()"), *allow("good.test:7002"))
    assert running.line() == "sent"
    if is_late:  # nsbox then gets the signal before it has learnt of the command's end.
        running.send_signal(signal.SIGSTOP)
        wait_until(lambda: is_stopped(running.pid), "nsbox has stopped")
    running.tell()
    bridge = wait_for_process(running.pid, "nsbox-bridge")
    wait_until(lambda: all(map(is_dead, set(children_of(running.pid)) - {bridge})),
               "the sandbox is gone")
    running.send_signal(number)
    running.send_signal(signal.SIGCONT)
    result = running.finish()
    assert result.code == -number and "cut short" in result.err and "had to end" in result.err


def test_sloppy_responses_reach_the_client_in_strict_form(net):
    net.client(r"""
        assert rest(proxy(request("GET http://good.test/sloppy"))) == (
            b"HTTP/1.1 200 \r\nX-Folded: a b\r\nTransfer-Encoding: chunked\r\n"
            b"Connection: close\r\n\r\n2\r\na\n\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n")
        assert response(proxy(request("head http://good.test/"))) == (200, "hello good.test\n")
        """, *GOOD).ok()
    assert net.sh("curl -sS http://good.test/sloppy", *GOOD).ok() == "a\nc"


@own_network
def test_a_server_inside_is_reached_at_any_of_its_addresses(net):
    hosts = ["0.0.0.0", "127.0.0.2", "198.18.0.1", "app.localhost", *["[::]"] * HAS_IPV6]
    net.client(f"""
        import http.server, threading, urllib.request
        class Server(http.server.ThreadingHTTPServer):
            address_family = socket.AF_INET6 if {HAS_IPV6} else socket.AF_INET
        class Handler(http.server.SimpleHTTPRequestHandler):
            protocol_version, log_message = "HTTP/1.1", lambda *_: None
        threading.Thread(target=Server(("", 8080), Handler).serve_forever, daemon=True).start()
        for host in *{hosts}, socket.gethostname():
            assert "Directory" in urllib.request.urlopen(f"http://{{host}}:8080/").read().decode()
            c = proxy(request(f"GET http://{{host}}:8080/") * 2 + request("GET http://bad.test/"))
            assert [response(c)[0] for _ in range(3)] == [200, 200, 403]
            assert get(f"http://{{host}}:80/")[0] == 403  # only the host listens there
        assert socks5(b"0.0.0.0", 8080)[0] == 0
        """, *GOOD).ok()
    assert net.lab.log("http") == ""


def test_explain_host(net):
    hosts = "a.any.test:80 a.any.test:22 x.test:80 127.1:81 a..b:1".split()
    out = net.run(*allow("*.any.test", "*:81"), "--denied-domains=*:22",
                  *(f"--explain-host={host}" for host in hosts)).ok()
    assert out.splitlines() == [
        "allow *.any.test  (--allowed-domains)",
        "deny host is on the deny list: *:22  (--denied-domains)",
        "deny host is not on the allow list",
        "deny resolved to a loopback address: *:81  (--allowed-domains)",
        "deny malformed host",
    ]
    assert net.lab.log("dns") == ""
    net.run("--explain-host=a.test").refused("HOST:PORT")


def test_a_busy_name_is_looked_up_again_after_a_pause(net):
    running = net.start_client("""
        import time
        assert [get("http://busy.any.test/")[0] for _ in range(8)] == [200] * 8
        time.sleep(0.2)
        print("paused")
        input()
        print(get("http://busy.any.test/")[0])
        """, *allow("*.any.test"))
    assert running.line() == "paused"
    before = net.lab.log("dns")
    assert running.finish("\n").ok() == "200\n"
    assert net.lab.log("dns").removeprefix(before).startswith("busy.any.test")
