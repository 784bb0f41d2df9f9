"""Bridged and published ports, parent proxies, and the modes."""

import socket

import pytest

from lab import FAR, HAS_IPV6, allow

pytest_plugins = ["lab"]
as_user = pytest.mark.only_as("user")
GOOD = allow("good.test")
MOCK_PARENT = "--parent-proxy=http://me:s3cret@127.0.0.1:8080"


def test_bridges_and_allowed_loopback_entries(net):
    targets = "80", "6000 bad.test:5432", f"6001 unix:{net.lab.folder}/near.sock"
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
            os.symlink("{net.lab.folder}/near.sock", "service.sock")
            assert outcome("127.0.0.1", 6000) == "ConnectionResetError"
            """, "--allow-write=.", "--bridge=6000 unix:service.sock").ok()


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
        ! grep -ls 's[3]cret' /proc/*/cmdline /proc/*/environ"""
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
    on_socket = f"--parent-proxy=unix:{net.lab.folder}/near.sock"
    assert net.client(code, *flags, on_socket).ok().count("http://") == 2


@as_user
def test_modes(net):
    code = f'print(outcome("127.0.0.1", 3128), outcome("{FAR}", 5432))'
    assert net.client(code, "--mode=none").ok() == "ConnectionRefusedError OSError\n"
    assert net.client(code, "--mode=host").ok() == "ConnectionRefusedError far\n"
