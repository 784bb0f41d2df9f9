"""Programs that ignore the proxy: the stub resolver, synthetic addresses and allowed literals."""

import json
import os

import pytest

from lab import FAR, HAS_IPV6, allow
from world import read_line

pytest_plugins = ["lab"]
as_user = pytest.mark.only_as("user")


def test_allowed_names_and_addresses_work_and_no_others(net):
    result = net.client(f"""
        assert get_directly("good.test", 80) == 200
        assert outcome("good.test", 5432) == outcome("API.good.test.", 5432) == "far"
        assert outcome("{FAR}", 5432) == "far"
        assert outcome("{FAR}", 80) == outcome("api.good.test", 80) == "ConnectionRefusedError"
        assert outcome("good.test", 22) == outcome("loop.test", 5432) == "ConnectionResetError"
        assert outcome("bad.test", 80) == outcome("secret.any.test", 80) == "gaierror"
        assert outcome("10.99.0.1", 5432) == "OSError"
        """, *allow("good.test", "api.good.test:5432", "loop.test", f"{FAR}:5432"),
        "--denied-domains=good.test:22", "--violations")
    assert result.code == 0, result
    for line in ("good.test:22 (host is on the deny list)", "loop.test:5432 (resolved to a loop",
                 "bad.test (host is not on the allow list)"):
        assert line in result.err
    assert net.lab.log("dns") == ""


@as_user
def test_low_ports_open_where_there_is_no_user_namespace(net):
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    net.client('assert get_directly("good.test", 80) == 200',
               *allow("good.test"), through=["unshare", "-rm", "sh", "-ec", script, "sh"]).ok()


@as_user
def test_a_port_is_taken_only_after_a_lookup_and_never_on_loopback(net):
    net.client("""
        socket.create_server(("", 8080)).close()
        socket.getaddrinfo("api.good.test", 0, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
        socket.create_server(("", 8080)).close()
        assert outcome("good.test", 5432) == "far"
        own = socket.create_server(("127.0.0.1", 8080))
        assert get_directly("good.test", 8080) == 200
        """, *allow("good.test:8080", "*.test:5432")).ok()


@as_user
def test_the_stub_knows_this_host_and_survives_bad_packets(net):
    net.client(r"""
        stub = socket.socket(type=socket.SOCK_DGRAM)
        stub.settimeout(20)
        stub.connect(("127.0.0.1", 53))
        def query(name, kind):
            labels = b"".join(bytes([len(x)]) + x.encode() for x in name.split("/"))
            stub.send(b"id\1\0\0\1" + bytes(6) + labels + bytes([0, 0, kind, 0, 1]))
            answer = stub.recv(512)
            return answer[3] & 15, answer[29 + len(labels):]
        stub.send(b"short")
        stub.send(bytes(4000))
        assert stub.recv(512)[3] & 15 == 1
        assert query("localhost", 1) == (0, b"\x7f\0\0\1")
        assert query(socket.gethostname().replace(".", "/"), 1) == (0, b"\x7f\0\0\1")
        assert query("localhost", 28) == (0, bytes(15) + b"\1")
        assert query("good/test", 1) == (0, bytes([198, 18, 0, 2]))
        assert query("good/test", 28) == query("good/test", 16) == (0, b"")
        assert query("good.test", 1) == query("x/any/test", 16) == (3, b"")
        """, *allow("good.test")).ok()
    assert net.lab.log("dns") == ""


@as_user
def test_reverse_lookups_and_queries_over_tcp(net):
    net.client(r"""
        address = socket.gethostbyname("good.test")
        assert socket.gethostbyaddr(address)[0] == "good.test"
        assert socket.getnameinfo(("127.0.0.9", 0), 0)[0] == "localhost"
        assert socket.getnameinfo(("198.18.9.9", 0), 0)[0] == "198.18.9.9"
        def query(name, kind):
            labels = b"".join(bytes([len(x)]) + x.encode() for x in name.split("."))
            packet = b"id\1\0\0\1" + bytes(6) + labels + bytes([0, 0, kind, 0, 1])
            return bytes([0, len(packet)]) + packet
        c = dial("127.0.0.1", 53, query("good.test", 1) + query("bad.test", 1)
                 + query("1." + "0." * 31 + "ip6.arpa", 12) + b"\0\1x")
        good, bad, reverse = (read(c, read(c, 2)[1]) for _ in range(3))
        assert good.endswith(socket.inet_aton(address)) and bad[3] & 15 == 3
        assert reverse.endswith(b"\x09localhost\0") and rest(c) == b""
        """, *allow("good.test")).ok()
    assert net.lab.log("dns") == ""
    net.client('assert outcome("127.0.0.1", 53) == "far"', "--bridge=53 good.test:5432").ok()


@as_user
def test_old_names_give_way_to_new_ones(net):
    net.client("""
        for i in [*range(40), 0]:
            assert outcome(f"n{i}.any.test", 5432) == "far"
        """, *allow("*.any.test", "*:5432"), through=["prlimit", "--nofile=128"]).ok()


@as_user
def test_asks_and_rule_updates(net):
    (events, events_end), (control_end, control) = os.pipe(), os.pipe()
    running = net.start_client(f"""
        assert outcome("good.test", 5432) == "far"
        assert outcome("bad.test", 5432) == "ConnectionResetError"
        assert outcome("bad.test", 5432) == "gaierror"
        assert outcome("localhost", 5432) == "near" and outcome("{FAR}", 5432) == "far"
        """, *allow("other.test:5432"), "--ask", f"--events-fd={events_end}",
        f"--control-fd={control_end}", pass_fds=[events_end, control_end])
    os.close(events_end)
    answers = {"good.test": f"allow localhost:5432\nallow {FAR}\nallow good.test\n",
               "bad.test": "deny bad.test\n"}
    seen = []
    while line := read_line(events):
        if (event := json.loads(line)).get("kind") == "network":
            seen.append(f"{event['event']} {event['host']}")
        if event["event"] == "ask":
            os.write(control, answers[event["host"]].encode())
    running.finish().ok()
    assert seen == ["ask good.test", "allow good.test", "ask bad.test", "deny bad.test",
                    "deny bad.test", "allow localhost", f"allow {FAR}"]
    for fd in events, control_end, control:
        os.close(fd)


@as_user
def test_rule_updates_from_before_the_first_client(net):
    with open(net.write("lines", "deny bad.test\nallow good.test:5432\n")) as lines:
        code = 'print(get("http://bad.test/")[0], outcome("good.test", 5432))'
        flags = *allow("bad.test"), f"--control-fd={lines.fileno()}"
        assert net.client(code, *flags, pass_fds=[lines.fileno()]).ok() == "403 far\n"


CLIENTS = {
    "curl": ("curl -sS --cacert $LAB/ca.pem https://$HOST/page", "over TLS\n"),
    "curl-direct": ("curl -sS --noproxy '*' --cacert $LAB/ca.pem https://$HOST/page", "over TLS\n"),
    "git-https": ("GIT_SSL_CAINFO=$LAB/ca.pem git clone -q https://$HOST/repo.git && cat repo/file",
                  "cloned\n"),
    "git-ssh": ("GIT_SSH_COMMAND=\"ssh -i $KEY -oUserKnownHostsFile=$KNOWN\" "
                "git clone -q tester@$HOST:$LAB/www/repo.git && cat repo/file", "cloned\n"),
    "node": ("NODE_EXTRA_CA_CERTS=$LAB/ca.pem node --no-warnings -e \"fetch('https://$HOST/page')"
             ".then(r => r.text()).then(t => process.stdout.write(t))\"", "over TLS\n"),
    "urllib": ("SSL_CERT_FILE=$LAB/ca.pem python3 -c \"import urllib.request as r; "
               "print(r.urlopen('https://$HOST/page').read().decode(), end='')\"", "over TLS\n"),
    "wget": ("busybox wget -qO- http://$HOST/ && busybox wget -Y off -qO- http://$HOST/",
             "hello good.test\n" * 2),
    "nc": ("printf 'GET / HTTP/1.0\\r\\nHost: h\\r\\n\\r\\n' | busybox nc $HOST 80 | grep hello",
           "hello h\n"),
}


@as_user
@pytest.mark.parametrize("name", CLIENTS)
def test_real_clients(net, servers, name):
    command, expected = CLIENTS[name]
    env = {"LAB": servers, "KEY": net.write("key", (servers / "user_key").read_text(), 0o600),
           "KNOWN": net.write("known", "* " + (servers / "host_key.pub").read_text())}
    script = f"""
        cd "$TMPDIR"
        if (HOST=bad.test; {command}) 2>/dev/null; then exit 1; fi
        HOST=good.test; {command}"""
    assert net.sh(script, *allow("good.test"), env=env).ok() == expected


def test_address_ranges(net):
    code = """
        print(get("http://10.99.0.2/")[0], get_directly("10.99.0.2", 80),
              get_directly("good.test", 80), get("http://10.99.1.2/")[0])
        print(outcome("10.99.0.2", 5432) == outcome("good.test", 5432) == "ConnectionResetError")
        """
    flags = allow("10.99.0.0/24", "10.99.0.0/25:5432", "10.99.0.3", "good.test")
    assert net.client(code, *flags).ok() == "200 200 200 403\nFalse\n"
    denied = net.client(code, *flags, "--denied-domains=10.99.0.0/30")
    assert denied.ok() == "403 403 403 403\nTrue\n"
    assert net.run(*flags, "--explain-host=10.99.0.200:1").ok().startswith("allow 10.99.0.0/24 ")


@pytest.mark.skipif(not HAS_IPV6, reason="this kernel has no IPv6")
def test_ranges_of_both_families(net):
    code = 'print(get_directly("fd99::2", 80), get_directly("10.99.0.2", 80))'
    assert net.client(code, *allow("fd99::/64", "0.0.0.0/0")).ok() == "200 200\n"
