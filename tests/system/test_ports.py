"""Bridged and published ports, parent proxies, and the modes."""

import contextlib
import socket
import threading

import pytest

from lab import FAR, HAS_IPV6, allow, each_network, own_network
from races import swapping

pytest_plugins = ["lab"]
pytestmark = each_network
as_user = pytest.mark.only_as("user")
GOOD = allow("good.test")
MOCK_PARENT = "--parent-proxy=http://me:s3cret@127.0.0.1:8080"


def exposed_files(net):
    """With no namespaces the mocks' command lines, which have the password, are visible too."""
    return "/proc/*/environ" + ("" if net.back_end == "landlock" else " /proc/*/cmdline")


def test_bridges_and_allowed_loopback_entries(net):
    targets = "80", "6000 bad.test:5432", f"6001 unix:{net.lab.directory}/near.sock"
    net.client("""
        assert outcome("localhost", 5432) == outcome("127.0.0.1", 5432) == "near"
        assert rest(tunnel("localhost:5432")) == b"near\\n"
        assert outcome("127.0.0.1", 6000) == "far"
        assert outcome("127.0.0.1", 7000) == "ConnectionRefusedError"
        for port in 80, 6001:
            assert get_directly("localhost", port) == 200
        assert get("http://bad.test/")[0] == 403
        """, *allow("localhost:5432"), *(f"--bridge={target}" for target in targets)).ok()
    net.run(*allow("localhost:3128"), "true").refused("3128", "bridge")


@as_user
def test_a_link_made_inside_does_not_redirect_a_bridge(net):
    with socket.socket(socket.AF_UNIX) as meant:
        meant.bind(str(net.path("service.sock")))
        net.own(net.path("service.sock"))
        meant.listen()
        net.client(f"""
            import os
            os.remove("service.sock")
            os.symlink("{net.lab.directory}/near.sock", "service.sock")
            assert outcome("127.0.0.1", 6000) == "ConnectionResetError"
            """, "--allow-write=.", "--bridge=6000 unix:service.sock").ok()


def greet_at(net, name, word):
    """Serves a Unix socket until the returned one is shut down."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(net.path(name)))
    net.own(net.path(name))
    server.listen()

    def serve():
        with contextlib.suppress(OSError), server:
            while True:
                with server.accept()[0] as client:
                    client.sendall(word)
    threading.Thread(target=serve, daemon=True).start()
    return server


@as_user
def test_a_socket_behind_a_symlink_can_be_made_anew(net):
    net.files("run/keep")
    net.symlink("link", "run")
    running = net.start_client("""
        for _ in range(3):
            print(outcome("127.0.0.1", 6000))
            input()""", "--bridge=6000 unix:link/db.sock")
    assert running.line() == "ConnectionResetError"
    for word in "first", "second":
        server = greet_at(net, "run/db.sock", word.encode())
        running.tell()
        assert running.line() == word
        server.shutdown(socket.SHUT_RDWR)
        net.path("run/db.sock").unlink()
    running.finish("\n").ok()


@as_user
def test_a_symlink_swapped_in_during_launch_reaches_no_hidden_socket(net):
    net.files("../secret/keep " + " ".join(f"src/{i}/keep" for i in range(100)))
    servers = greet_at(net, "db.sock", b"named"), greet_at(net, "../secret/db.sock", b"hidden")
    net.symlink("link", "../secret/db.sock")
    words = ("--allow-write=.", "--deny-read=../secret", "--bridge=6000 unix:db.sock", "--",
             "bash", "-c", "cat </dev/tcp/127.0.0.1/6000")
    assert net.run(*words).ok() == "named"
    with swapping(net.path("link"), net.path("db.sock")):
        assert "hidden" not in [net.run(*words).out for _ in range(40)]
    for server in servers:
        server.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"][:1 + HAS_IPV6])
def test_publish(net, address):
    running = net.start_client(f"""
        family = socket.getaddrinfo("{address}", 0)[0][0]
        server = socket.create_server(("{address}", 8000), family=family)
        print("up")
        server.accept()[0].sendall(b"inside")
        """, "--publish=18000:8000")
    assert running.line() == "up"
    net.run("--publish=18000:8000", "true").refused("18000", "in use")
    outside = 'print(outcome("10.99.0.1", 18000), outcome("127.0.0.1", 18000))'
    seen = net.spawn(*net.client_command(outside)).finish().ok()
    assert seen == "ConnectionRefusedError inside\n"
    running.finish().ok()


@pytest.mark.parametrize("address, elsewhere", [("10.99.0.1", "ConnectionRefusedError"),
                                                ("0.0.0.0", "inside")])
@own_network
def test_publish_on_a_real_interface(net, address, elsewhere):
    running = net.start_client("""
        server = socket.create_server(("", 80))
        print("up")
        while True:
            server.accept()[0].sendall(b"inside")
        """, f"--publish={address}:81:80")
    assert running.line() == "up"
    outside = 'print(outcome("10.99.0.1", 81), outcome("127.0.0.1", 81))'
    assert net.spawn(*net.client_command(outside)).finish().ok() == f"inside {elsewhere}\n"
    running.terminate()
    running.finish()


@as_user
@pytest.mark.parametrize("address", ["10.99.0.77", "[fd99::77]"])
def test_publish_on_an_address_that_the_host_lacks(net, address):
    net.run(f"--publish={address}:8000:80", "true").refused("cannot listen on port 8000")


@pytest.mark.parametrize("mode", ["filtered", "none"])
@own_network
def test_the_command_can_bind_low_ports(net, mode):
    net.client("""
        server = socket.create_server(("", 80))
        client = dial("127.0.0.1", 80, b"x")
        assert server.accept()[0].recv(1) == b"x"
        """, f"--mode={mode}").ok()


@as_user
def test_a_published_port_cannot_lead_back_out(net):
    net.run("--publish=9000", *allow("localhost:9000"), "true").refused("cannot publish")
    with open(net.write("lines", "allow localhost:9000\n")) as lines:
        flags = "--publish=9000", *allow("localhost:5432"), f"--control-fd={lines.fileno()}"
        net.client("""
            tunnel("localhost:5432")  # by now the bridge has taken the line
            server = socket.create_server(("127.0.0.1", 9000))
            connection = tunnel("localhost:9000")
            server.accept()[0].sendall(b"inside")
            assert rest(connection) == b"inside"
            """, *flags, pass_fds=[lines.fileno()]).ok()


@as_user
def test_tinyproxy_as_the_parent(net, servers):
    script = f"""
        curl -sS http://good.test/
        curl -sS --cacert {servers}/ca.pem https://good.test/page
        curl -sS --cacert {servers}/ca.pem --noproxy '*' https://good.test/page
        curl -s -o /dev/null -w '%{{http_code}}' http://bad.test/
        ! grep -ls 's[3]cret' {exposed_files(net)}"""
    parent = f"http://me:s3cret@{FAR}:8888"
    out = net.sh(script, *GOOD, f"--parent-proxy={parent}").ok()
    assert out == "hello good.test\nover TLS\nover TLS\n403"
    log = net.lab.log("tinyproxy")
    assert log.count("CONNECT good.test:443") == 2 and "GET http://good.test/" in log
    assert "bad.test" not in log
    plan = net.run(*GOOD, "--plan", env={"HTTPS_PROXY": parent}).ok()
    assert f"{FAR}:8888" in plan and "s3cret" not in plan
    net.client("""
        code, body = response(proxy(request("CONNECT good.test:443")))
        assert code == 502 and "the parent proxy answered 40" in body
        """, *GOOD, f"--parent-proxy=http://me:wrong@{FAR}:8888").ok()
    net.client("""
        code, body = get("http://good.test/")
        assert code == 502 and "the parent proxy answered 407" in body
        """, *GOOD, f"--parent-proxy=http://{FAR}:8888").ok()


@as_user
def test_the_parent_hears_only_what_is_allowed(net):
    net.client(r"""
        c = proxy(request("GET http://unknown.test/") + request("GET http://bad.test/"))
        assert response(c) == (200, "hello unknown.test\n") and response(c)[0] == 403
        c = proxy(request("POST http://unknown.test/", "Content-Length: 1\r\n") + b"x"
                  + request("GET http://unknown.test/switch", "Upgrade: websocket\r\n") + b"frame")
        assert response(c) == (200, "x") and status(c) == 101 and read(c, 5) == b"frame"
        assert get("http://127.0.0.2/")[0] == get("http://localhost/")[0] == 403
        assert get("http://10.99.0.1/")[0] == 403
        assert status(proxy(request("TRACE http://unknown.test/mirror"))) == 501
        """, *allow("*"), "--denied-domains=bad.test", MOCK_PARENT).ok()
    heads = net.lab.log("http").strip().split("\n\n")
    assert [head.split(" HTTP")[0] for head in heads] == [
        "GET http://unknown.test/", "POST http://unknown.test/", "CONNECT unknown.test:80",
        "GET /switch"]
    assert ["Basic bWU6czNjcmV0" in head for head in heads] == [True, True, True, False]
    assert "Connection: close" in heads[1] and net.lab.log("dns") == ""


@as_user
def test_parents_from_the_environment_and_on_a_unix_socket(net):
    code = 'print(*(get(f"http://{h}/mirror")[1].split()[1] for h in ("good.test", "bad.test")))'
    env = {"http_proxy": "http://127.0.0.1:8080", "NO_PROXY": "x.org, .good.test"}
    flags = allow("*.test")
    assert net.client(code, *flags, env=env).ok() == "/mirror http://bad.test/mirror\n"
    assert net.client(code, *flags, "--parent-proxy=none", env=env).ok() == "/mirror /mirror\n"
    on_socket = f"--parent-proxy=unix:{net.lab.directory}/near.sock"
    assert net.client(code, *flags, on_socket).ok().count("http://") == 2


@as_user
@pytest.mark.parametrize("scheme, asked", [("socks5", FAR), ("socks5h", "good.test")])
def test_real_clients_behind_a_socks_parent(net, servers, scheme, asked):
    script = f"""
        cd "$TMPDIR"
        export CURL_CA_BUNDLE={servers}/ca.pem
        curl -sS http://good.test/
        curl -sS --noproxy '*' https://good.test/page
        GIT_SSL_CAINFO=$CURL_CA_BUNDLE git clone -q https://good.test/repo.git && cat repo/file
        python3 -c "import urllib.request as r; print(r.urlopen('http://good.test/').status)"
        node --no-warnings -e "fetch('http://good.test/').then(r => console.log('' + r.status))"
        curl -s -o /dev/null -w '%{{http_code}}' http://bad.test/
        ! grep -ls 's[3]cret' {exposed_files(net)}"""
    env = {"ALL_PROXY": f"{scheme}://m%3Ae:s3cret@{FAR}:1082"}
    assert net.sh(script, *GOOD, env=env).ok() == "hello good.test\nover TLS\ncloned\n200\n200\n403"
    log = net.lab.log("socks").split()
    assert set(log) == {f"{asked}:80", f"{asked}:443"} and log.count(f"{asked}:80") == 3
    plan = net.run(*GOOD, "--plan", env=env).ok()
    assert f"{scheme}://{FAR}:1082, with a password" in plan and "s3cret" not in plan


@as_user
def test_a_socks_parent_gets_only_guarded_addresses(net):
    parent = f"--parent-proxy=socks5://{FAR}:1081"
    net.client(r"""
        assert "a loopback address" in get("http://loop.test/")[1]
        assert "own addresses" in get("http://self.test/")[1]
        assert "a denied address" in get("http://six.test/")[1]
        assert get("http://unknown.test/")[0] == 502 and socks5(b"good.test", 81)[0] == 5
        assert rest(tunnel("mixed.test:5432")) == rest(tunnel("second.test:5432")) == b"far\n"
        """, *allow("*"), parent, "--denied-resolved-addresses=fd99::/64").ok()
    assert set(net.lab.log("socks").split()) - {"192.0.2.1:5432"} == {f"{FAR}:81", f"{FAR}:5432"}


@as_user
@pytest.mark.parametrize("parent, reason", [
    (f"{FAR}:1082", "wants a password"), (f"me:wrong@{FAR}:1082", "refused the user name"),
    (f"{FAR}:5432", "does not speak SOCKS5"), (f"{FAR}:81", "Connection refused")])
def test_a_socks_parent_that_fails_is_not_bypassed(net, parent, reason):
    out = net.client('print(*get("http://good.test/"), outcome("good.test", 80))', *GOOD,
                     env={"https_proxy": f"socks5h://{parent}",
                          "all_proxy": f"socks5h://{parent}"}).ok()
    assert out.startswith("502") and reason in out and "ConnectionResetError" in out
    assert net.lab.log("http") == ""


@as_user
def test_all_proxy_is_the_fallback_and_an_unknown_scheme_stops_the_launch(net):
    env = {"ALL_PROXY": "socks4://p:1"}
    net.run(*GOOD, "true", env=env).refused("ALL_PROXY", "socks5://")
    net.run(*GOOD, "true", env=env | {"http_proxy": "p:2", "https_proxy": "p:3"}).ok()


@as_user
def test_only_variables_that_name_a_proxy_are_dropped(net):
    kept = {"TRUST_PROXY": "1", "API_PROXY": "http://a:1", "USE_HTTP_PROXY": "true", "PROXY": "x"}
    dropped = ("ftp_proxy", "RSYNC_PROXY", "npm_config_proxy", "NPM_CONFIG_NOPROXY", "PIP_PROXY",
               "npm_config_https_proxy", "CARGO_HTTP_PROXY", "Http_Proxy")
    inside = net.run("env", env=kept | dict.fromkeys(dropped, "http://corp:1")).ok()
    assert "corp:1" not in inside
    assert {f"{name}={value}" for name, value in kept.items()} <= set(inside.splitlines())


@as_user
def test_modes(net):
    code = f'print(outcome("127.0.0.1", 3128), outcome("{FAR}", 5432))'
    assert net.client(code, "--mode=none").ok() == "ConnectionRefusedError OSError\n"
    assert net.client(code, "--mode=host").ok() == "ConnectionRefusedError far\n"
