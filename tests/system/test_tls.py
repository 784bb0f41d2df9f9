"""Request rules and secret_env, with real clients against the servers of the lab."""

import base64
import hashlib
import json
import os
import shutil
import signal
import socket
import textwrap
from pathlib import Path

import pytest

from kernel import is_dead, status_of, wait_for_process
from lab import HERE, IS_ROOT, allow, each_network
from world import PYTHON, read_line, wait_until

pytest_plugins = ["lab"]
pytestmark = each_network

TOKEN = "tok_0123456789abcdefghijklmnop"
MOCK = "https://good.test:8443"
SECRET = [*allow("good.test", "bad.test"), "--secret-env=TOKEN good.test"]
STATUS = "status() { curl -s -o /dev/null -w '%{http_code} ' \"$@\" || :; }\n"
NOT_LISTED = "request is not on the allow list"
CONNECT = """
import os, ssl
TOKEN = os.environ.get("TOKEN")
def connect(connection=None):
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context.wrap_socket(connection or tunnel("good.test:8443"), server_hostname="good.test")
"""


@pytest.fixture(scope="session")
def mock(lab, servers):
    far = lab.enter(lab.far_pid)
    process = lab.start(*far, PYTHON, "-ISc", (HERE / "tls_mock.py").read_text(), TOKEN)
    assert process.stdout.readline() == b"ready\n"
    made = lab.start(*far, "sh", "-ec", "for name in app other; do "
                     "git clone -q --bare work git/$name.git; done")
    assert made.wait() == 0


@pytest.fixture
def tls(net, mock, servers):
    assert (net.tools / "nsbox-tls").exists(), "nsbox-tls was not built; install libssl-dev"
    net.env |= {"SSL_CERT_FILE": str(servers / "ca.pem"), "TOKEN": TOKEN}
    return net


def arrived(tls):
    return [head.split(" HTTP/")[0] for head in tls.lab.log("tls").split("\n\n") if head]


def client(tls, code, *flags, **options):
    return tls.client(CONNECT + textwrap.dedent(code), *flags, **options)


def process_of(nsbox):
    """It has started once the command has read one of the files of certificates."""
    return wait_for_process(nsbox.pid, "nsbox-tls")


@pytest.mark.parametrize("way", ["", "--noproxy '*'", "-x socks5h://127.0.0.1:1080", "-p"])
def test_rules_hold_on_every_way_out(tls, way):
    script = "".join(f"""
        status {way} {site}/open/a?x=/admin; status {way} -d x {site}/open/a
        status {way} {site}/other; status {way} {site}/open/admin/a
    """ for site in (MOCK, "http://good.test:8080"))
    flags = [f"--allowed-requests=GET|HEAD good.test:{port}/open/**" for port in (8443, 8080)]
    result = tls.sh(STATUS + script, *flags, "--denied-requests=good.test/**/admin/**")
    assert result.ok() == "200 403 403 403 " * 2
    assert arrived(tls) == ["GET /open/a?x=/admin"] and tls.lab.log("http").count("HTTP/1.1") == 1


def test_no_other_spelling_passes_a_deny_rule(tls):
    paths = "x/../admin %61dmin /admin admin%2f ADMIN admin/ 'admin;x' 'x/..;/admin' %2561dmin"
    result = tls.sh(STATUS + f"""
        for path in {paths}; do status --path-as-is -d x {MOCK}/$path; done
        status -X post {MOCK}/admin; status -H 'X-HTTP-Method-Override: POST' {MOCK}/admin
        status -H 'X.HTTP.Method.Override: POST' {MOCK}/admin
        status -H 'Host: bad.test' {MOCK}/admin; status -X GET -d x {MOCK}/
    """, *allow("good.test"), "--denied-requests=POST good.test/admin")
    assert result.ok() == "403 " * 12 + "200 200 "
    assert arrived(tls) == ["GET /admin", "GET /"]
    first, second = tls.lab.log("tls").split("\n\n")[:2]
    assert "Host: good.test:8443" in first and "bad.test" not in first
    assert "Connection: close" in second, "a body that the server may ignore must come last"


@pytest.mark.parametrize("flags", [SECRET, ["--allowed-requests=good.test/**"]])
def test_no_other_field_names_the_host(tls, flags):
    result = tls.sh(STATUS + f"""
        for field in X-Forwarded-Host:bad.test x_host:bad.test Forwarded:host=bad.test X-Other:a; do
            status -H $field {MOCK}/; status -H $field http://good.test/
        done""", *flags)
    assert result.ok() == "403 " * 6 + "200 200 " and arrived(tls) == ["GET /"]


def test_what_cannot_be_inspected_is_refused_only_under_rules(tls):
    code = """
        import contextlib
        for port, words in (7000, b"SSH-2.0-x\\r\\n"), (7000, b"\\0"):
            with contextlib.suppress(ConnectionResetError):
                (connection := tunnel(f"good.test:{port}")).sendall(words)
                print(connection.recv(99) == words)
    """
    result = client(tls, code, *SECRET, "--denied-requests=good.test/x", "--violations")
    assert (result.code, result.out) == (0, "") and "takes only HTTP and HTTPS" in result.err
    greeting = "    print(tunnel('good.test:5432').recv(9))"
    assert client(tls, code + greeting, *SECRET).ok() == "True\nTrue\nb'far\\n'\n"


def test_tls_that_starts_oddly_is_not_taken_for_another_protocol(tls):
    result = client(tls, """
        for words in b"\\x15\\3\\1\\0\\2\\1\\x5a", b"\\x80\\x2e\\1\\3\\3", b"\\1other":
            (connection := tunnel("good.test:7000")).sendall(words)
            connection.shutdown(socket.SHUT_WR)
            print(rest(connection) == words)
    """, *SECRET)
    assert result.ok() == "False\nFalse\nTrue\n"


def test_rules_hold_for_the_second_name_of_an_address_in_etc_hosts(tls):
    script = "".join(f"status --noproxy '*' https://bad.test:8443/{path}\n" for path in "xy")
    flags = *allow("api.good.test", "bad.test:8443"), "--denied-requests=bad.test/x"
    assert tls.sh(STATUS + script, *flags).ok() == "403 200 "


def test_a_client_that_waits_is_inspected_all_the_same(tls):
    result = client(tls, """
        import time
        connection = tunnel("good.test:8443")
        time.sleep(1.2)
        connection = connect(connection)
        connection.sendall(request(f"GET /?{TOKEN}"))
        print(response(connection)[0])
    """, *SECRET)
    assert result.ok() == "200\n" and arrived(tls) == [f"GET /?{TOKEN}"]


def test_the_server_is_verified_under_the_decided_name(tls):
    script = 'curl -sk -H "Authorization: $TOKEN" https://{}:8443/'
    flags = *allow("*.good.test"), "--secret-env=TOKEN *.good.test", *SECRET
    assert "hostname mismatch" in tls.sh(script.format("api.good.test"), *flags).ok()
    result = tls.sh(script.format("good.test"), *flags, "--violations", env={"SSL_CERT_FILE": ""})
    assert "unable to get local issuer" in result.out and "local issuer" in result.err
    assert not arrived(tls)
    tls.sh(script.format("good.test"), *flags).ok()
    assert TOKEN in tls.lab.log("tls")


def test_the_ca_is_limited_and_other_hosts_keep_their_certificate(tls):
    out = tls.sh("""
        for host in good.test bad.test; do curl -sv https://$host/page 2>&1 | grep issuer:; done
        openssl x509 -in $NODE_EXTRA_CA_CERTS -noout -ext nameConstraints
        if grep PRIVATE $SSL_CERT_FILE || chmod u+w $SSL_CERT_FILE 2>/dev/null; then exit 1; fi
        echo $SSL_CERT_FILE""", *SECRET).ok().splitlines()
    assert "nsbox" in out[0] and "CN=lab" in out[1]
    names = [line.split(":")[1] for line in out if "DNS:" in line]
    assert names == ["nsbox.invalid", "good.test"]
    assert not Path(out[-1]).parent.exists()


def test_the_first_reader_of_a_trust_file_gets_the_ca(world):
    script = "[ -s $SSL_CERT_FILE ] && read line < $NODE_EXTRA_CA_CERTS; echo $line"
    assert "BEGIN CERTIFICATE" in world.sh(script, "--allowed-requests=good.test").ok()


def test_thousands_of_names_do_not_block_the_launch(world):
    rules = "".join(f"allowed_requests = host{number}.test\n" for number in range(2000))
    script = "openssl x509 -in $NODE_EXTRA_CA_CERTS -noout -ext nameConstraints | grep -c :host"
    assert world.sh(script, world.policy("[network]\n" + rules)).ok() == "2000\n"


def test_the_value_is_nowhere_that_can_be_read(tls):
    tls.env["COPY"] = f"https://me:{TOKEN}@good.test"
    run = tls.start(*SECRET, f"--set-env=MORE={TOKEN}", "--keep-env=COPY", "--", "sh", "-c",
                    ': < $SSL_CERT_FILE; echo "$TOKEN $COPY $MORE $0"; read _', TOKEN)
    line = run.line()
    placeholder = line.split()[0]
    assert line.count(placeholder) == 4 and len(placeholder) == len(TOKEN) and TOKEN not in line
    for name in "environ", "cmdline":
        assert TOKEN not in Path(f"/proc/{run.pid}/{name}").read_text()
    status = Path(f"/proc/{process_of(run)}/status")
    assert "Seccomp:\t2" in status.read_text() and status.stat().st_uid == 0
    run.finish("\n").ok()
    plan = tls.run(*SECRET, f"--set-env=MORE={TOKEN}", "--plan").ok()
    assert "secret TOKEN for good.test" in plan and TOKEN not in plan
    assert tls.sh("echo $TOKEN", *SECRET).ok().strip() != placeholder


def test_no_process_shows_the_value_to_the_command(tls):
    tls.write("look", "cat /proc/[0-9]*/environ /proc/[0-9]*/task/*/environ 2>/dev/null")
    out = tls.host("nsbox --allow-write=. '--secret-env=TOKEN good.test' -- sh look").out
    is_shown = TOKEN in out
    assert "TOKEN=nsbox" in out and not is_shown


@pytest.mark.parametrize("flags", [[], ["--secret-env=TOKEN good.test"]])
def test_no_run_can_add_a_root(world, flags):
    world.env |= {"TOKEN": TOKEN, "SSL_CERT_FILE": "roots.pem", "SSL_CERT_DIR": ":/absent:certs"}
    world.write("certs/old", "")
    script = "for name in roots.pem certs/new other; do (echo x > $name) && echo $name; done"
    result = world.sh(script, "--allow-write=.", *flags)
    assert (result.code, result.out) == (0, "other\n") and not world.path("roots.pem").exists()
    result = world.sh(script, "--allow-write=.", "--unprotect=./certs", *flags)
    assert result.out == "certs/new\nother\n"


def test_no_run_can_change_a_root_behind_a_symlink(world):
    world.env["SSL_CERT_DIR"] = "certs"
    world.write("root.pem", "")
    world.symlink("hop", "root.pem")
    for number, target in enumerate(["../hop", "../absent.pem", "/dev/null"]):
        world.symlink(f"certs/5ad8a5d6.{number}", target)
    script = """rm hop && echo hop
        for name in root.pem absent.pem /dev/null other; do (echo x > $name) && echo $name; done
    """
    assert world.sh(script, "--allow-write=.").out == "/dev/null\nother\n"
    assert "root.pem" in world.sh(script, "--allow-write=.", "--unprotect=./root.pem").out


@pytest.mark.parametrize("value", [TOKEN, 'a/b+c="o_d" value', "hunter2"])
def test_every_echo_gives_the_placeholder_back(tls, value):
    hows = "plain", "chunks", "until-close", "redirect", "decoded", "json"
    out = tls.sh(f"""
        echo $TOKEN
        for how in {" ".join(hows)}; do
            curl -siS --compressed -r3-9,0- -H "Authorization: $TOKEN" "{MOCK}/echo?$how&t=$TOKEN"
            echo; echo ====
        done
        curl -sS -0 -u "me:$TOKEN" {MOCK}/echo""", *SECRET, env={"TOKEN": value}).ok()
    placeholder, _, out = out.partition("\n")
    *echoes, basic = out.split("====")
    assert value not in out and "o_d" not in out and all(placeholder in echo for echo in echoes)
    assert base64.b64encode(f"me:{placeholder}".encode()).decode() in basic
    log = tls.lab.log("tls")
    assert log.count(f"Authorization: {value}") == len(hows) and "Range" not in log
    assert base64.b64encode(f"me:{value}".encode()).decode() in log and placeholder not in log


def test_echoes_that_are_encoded_or_cut(tls):
    out = tls.sh(f"""
        fetch() {{ curl -s -H "Authorization: $TOKEN" "{MOCK}/$1" || echo failed; echo; }}
        fetch echo?base64 | base64 -d; echo; fetch echo?cut
        fetch echo?gzip; fetch echo?utf-16; fetch echo?upper
        fetch "echo?decoded&%$TOKEN"; fetch "echo/$TOKEN" | head -1
        curl -s -d $TOKEN {MOCK}/; printf %s $TOKEN | sha256sum""", *SECRET).ok()
    assert TOKEN[3:12] not in out.lower() and out.count("cannot inspect") == 2 and "\nfailed" in out
    assert out.count(out.split()[-2]) == 2, "a body is sent as it is"
    assert not [request for request in arrived(tls) if TOKEN in request]
    script = f'curl -s -H "Authorization: $TOKEN" {MOCK}/echo?html'
    out = tls.sh(script, *SECRET, env={"TOKEN": TOKEN + "=="}).ok()
    assert out.startswith("nsbox") and out.endswith("&#61;&#61;")


@pytest.mark.only_as("user")
@pytest.mark.back_ends("broker")
@pytest.mark.parametrize("value, words, outcome", [
    (TOKEN, '-H "Authorization: $TOKEN" $echo?title', "nsbox"),
    ("ab/0123456+789/cd", '-H "Authorization: $TOKEN" $echo?quoted', "nsbox"),
    ("ab/0123456+789/cd", '"$echo?twice&$TOKEN"', "nsbox"),
    (TOKEN, '-H "Authorization: robo$TOKEN" $echo', "Authorization: robonsbox"),
    (TOKEN, '-H "Authorization: $TOKEN" $echo?part', "cannot inspect"),
    (TOKEN, '-H "Authorization: $TOKEN" $echo?parts', "cannot inspect"),
    (TOKEN, '-H "X: $TOKEN" -H "Accept-Parameters: xcharset=utf-8; charset=utf-16" $echo?utf-16',
     "cannot inspect"),
], ids=["title", "quoted", "twice", "overlap", "part", "parts", "charset"])
def test_echoes_that_the_command_shapes(tls, value, words, outcome):
    out = tls.sh(f"echo={MOCK}/echo; curl -sS {words} | tr -d '\\0'", *SECRET,
                 "--secret-env=LOGIN good.test", env={"TOKEN": value, "LOGIN": "robot"}).ok()
    assert outcome in out and "01234" not in out


def test_ranges_work_and_never_cut_a_stored_secret(tls):
    client(tls, """
        import http.client
        whole = b"." * 100 + TOKEN.encode() + b"," * 100
        web = http.client.HTTPConnection("good.test")
        web.sock = connect()
        def fetch(span, how="", fields={}):
            web.request("GET", f"/stored?{how}", headers={"Range": f"bytes={span}", **fields})
            answer = web.getresponse()
            assert not answer.getheader("Content-MD5") and not answer.getheader("ETag")
            return answer.status, answer.getheader("Content-Range"), answer.read()
        size = len(whole)
        for at in 0, 50, *range(98, 133), size - 1:
            assert fetch(f"{at}-{at}") == (206, f"bytes {at}-{at}/{size}", whole[at:at + 1])
            tail = 206, f"bytes {at}-{size - 1}/{size}", whole[at:]
            assert fetch(f"{at}-") == fetch(f"-{size - at}") == fetch(f"{at}-999") == tail
        assert fetch(f"{size}-")[:2] == fetch("999-")[:2] == (416, f"bytes */{size}")
        assert fetch("1-2,101-102") == fetch("9-1") == (200, None, whole)
        for name in "If-Match", "If-None-Match":
            assert fetch("0-60", "", {name: '"a guess"'}) == (200, None, whole)
        for status in 200, 404:  # The mock cuts the file, and does not say so.
            for at in 60, 160:
                assert fetch(f"0-{at}", status) == fetch(f"{at}-", status) == (200, None, whole)
        assert set(fetch("0-125", "short")[2]) == {ord(".")}
        assert fetch("106-110", "late")[0] == 502
    """, *SECRET).ok()
    out = tls.sh(f"""
        curl -s -r 90-125 {MOCK}/stored?cut || echo failed
        curl -s -r 0-109 -o file {MOCK}/stored; curl -s -C - -o file {MOCK}/stored
        tr -d ., < file; echo " $TOKEN"
    """, "--allow-write=.", *SECRET).ok().split()
    assert out[0].lstrip(".") == "failed" and out[1] == out[2]


def test_a_placeholder_sent_elsewhere_is_reported(tls):
    result = tls.sh("""
        for url in https://bad.test:8443/ http://good.test/ http://api.good.test/; do
            curl -sSo /dev/null -u "me:$TOKEN" $url
        done""", *SECRET, *allow("api.good.test"), "--denied-requests=bad.test/x", "--violations")
    assert result.code == 0 and result.err.count("the placeholder of TOKEN was not swapped") == 3
    real = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    assert arrived(tls) == ["GET /"] and real not in tls.lab.log("tls") + tls.lab.log("http")


def test_git_clones_and_pushes_with_a_token_that_it_cannot_read(tls):
    policy = tls.policy("""
        [network]
        allowed_requests = good.test/git/app.git/**, good.test/git/other.git/**
        denied_requests = POST good.test/git/other.git/git-receive-pack "No pushing here"
        secret_env = TOKEN good.test""")
    result = tls.sh("""
        url=https://git:$TOKEN@good.test:8443/git
        git clone -q $url/app.git; cd app; cat file
        head -c 3000000 /dev/urandom > big; git add big; git commit -qm big
        commit=$(git rev-parse HEAD)
        git push -q origin HEAD:refs/heads/at-$commit; git ls-remote | grep -c $commit
        for name in other third; do git push -q $url/$name.git HEAD:refs/heads/new || echo no; done
    """, "--allow-write=.", "--violations", policy)
    assert (result.code, result.out) == (0, "cloned\n1\nno\nno\n"), result
    assert "good.test:8443 POST /git/other.git/git-receive-pack (No pushing here)" in result.err
    assert f"remote: Connection blocked by network allowlist: {NOT_LISTED}" in result.err
    assert TOKEN not in tls.read("app/.git/config")


CLIENTS = {
    "python3": f"""python3 -c 'import urllib.request as r; r.urlopen("{MOCK}/python3")'""",
    "node": f"""node -e 'require("https").get("{MOCK}/node", r => r.resume())'""",
    "go": f"GOPROXY={MOCK}/go GOPATH=$PWD go list -m a.test/b@v1",
    "cargo": f"CARGO_HOME=$PWD cargo install --index {MOCK}/cargo x",
}


@pytest.mark.only_as("user")
@pytest.mark.parametrize("program", CLIENTS)
def test_tools_trust_the_ca_with_no_set_up(tls, program):
    if not shutil.which(program, path=tls.env["PATH"]):
        pytest.skip(f"{program} is not installed")
    result = tls.sh(CLIENTS[program], "--allow-write=.", "--allowed-requests=GET good.test:8443/**")
    assert f"GET /{program}" in tls.lab.log("tls"), result


@pytest.mark.parametrize("flags", [SECRET, ["--allowed-requests=good.test/**"]])
def test_streams_pass_as_they_come(tls, flags):
    size = 5_000_000
    result = client(tls, f"""
        connection = connect()
        connection.sendall(request("GET /zeros/{size}") + request("HEAD /") + request("GET /last"))
        assert response(connection) == (200, "\\0" * {size})
        assert (status(connection), response(connection)[0]) == (200, 200)

        connection.sendall(request("PUT /",
                                   "Expect: 100-continue\\r\\nContent-Length: {size}\\r\\n"))
        assert status(connection) == 100
        connection.sendall(bytes({size}))
        print(response(connection)[1], end="")

        connection.sendall(request("POST /events", "Transfer-Encoding: chunked\\r\\n"))
        assert status(connection) == 200 and b"data: first\\n\\n" in read(connection, 18)
        connection.sendall(b"2;odd\\r\\nup\\r\\n")
        assert b"data: up\\n\\n" in read(connection, 15)
        connection.sendall(b"0\\r\\n\\r\\n")
        assert read(connection, 5) == b"0\\r\\n\\r\\n"

        connection.sendall(request("GET /socket",
                                   f"Upgrade: websocket\\r\\nAuthorization: {{TOKEN}}\\r\\n"))
        assert status(connection) == 101
        frames = [(start, read(connection, size))
                  for start, size in (read(connection, 2) for _ in "abc")]
        assert [start for start, _ in frames] == [0x01, 0x89, 0x80]
        assert frames[0][1] + frames[2][1] == frames[1][1] == TOKEN.encode()
        connection.sendall(b"\\x81\\x82\\0\\0\\0\\0hi")
        assert read(connection, 4) == b"\\x81\\x02hi"
    """, *flags)
    assert result.ok() == f"{size} {hashlib.sha256(bytes(size)).hexdigest()}\n"


def test_bad_input_ends_only_its_own_connection(tls):
    result = client(tls, """
        good = connect()
        (broken := tunnel("good.test:8443")).sendall(b"\\x16\\x03\\x01\\0\\4junk")
        rest(broken)
        for junk in (b"PRI * HTTP/2.0\\r\\n\\r\\n", b"GET / HTTP/1.1\\n\\n",
                     request("CONNECT bad.test:80"),
                     request("POST /", "Content-Length: 1\\r\\nTransfer-Encoding: chunked\\r\\n"),
                     request("GET /", "X: " + "x" * 70000 + "\\r\\n"),
                     request("GET /" + "x" * 5000),
                     request("GET /socket", "Upgrade: h2\\r\\n")):
            (connection := connect()).sendall(junk)
            print(status(connection), end=" ")
        good.sendall(request("GET /good"))
        print(response(good)[0])
    """, "--allowed-requests=good.test/**")
    assert result.ok() == "400 400 400 400 431 403 502 200\n"
    assert arrived(tls) == ["GET /socket", "GET /good"]


@pytest.mark.only_as("root")
def test_a_named_user_gets_the_placeholder_and_the_ca(tls):
    script = STATUS + f'status -H "X: $TOKEN" {MOCK}/'
    assert tls.sh(script, *SECRET, "--user=tester").ok() == "200 "
    assert f"X: {TOKEN}" in tls.lab.log("tls")


@pytest.mark.only_as("root")
def test_a_named_user_cannot_trace_nsbox_tls_or_supply_it(world):
    flags = "--allowed-requests=good.test", "--user=4343:4343"
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    program = world.write("bin/nsbox-tls", (world.tools / "nsbox-tls").read_bytes(), 0o755)
    run = world.start(*flags, "--", "sh", "-c", ": < $SSL_CERT_FILE; echo; read _")
    run.line()
    assert "Uid:" + "\t4343" * 4 in Path(f"/proc/{process_of(run)}/status").read_text()
    run.finish("\n").ok()
    log = world.write("uid", "", 0o666)
    program.write_text(f"#!/bin/sh -p\nid -ru > {log}\n")
    world.sh(": < $SSL_CERT_FILE; sleep 60", *flags).refused("ended as it started")
    assert log.read_text() == "0\n", "until it has confined itself, its real user is root"
    os.chown(program, 4343, 4343)
    world.sh("true", *flags).refused("belongs to another user")


def test_the_address_guard_and_a_parent_proxy_apply(tls):
    out = tls.sh("curl -s https://loop.test:8443/", "--allowed-requests=loop.test/**").ok()
    assert "blocked" in out and "loopback" in out
    parent = "--parent-proxy=socks5h://10.99.0.2:1081"
    assert tls.sh(STATUS + f"status {MOCK}/", *SECRET, parent).ok() == "200 "
    assert tls.lab.log("socks") == "good.test:8443\n"


def test_if_nsbox_tls_dies_its_hosts_stay_closed(tls):
    run = tls.start(*SECRET, "--", "sh", "-c", STATUS + f"""for _ in 1 2; do
        status {MOCK}/; status http://good.test/; status https://bad.test/page; echo
        read _; done""")
    assert run.line() == "200 200 200 "
    os.kill(pid := process_of(run), signal.SIGKILL)
    wait_until(lambda: is_dead(pid) and status_of(pid).get("Threads", ["1"]) == ["1"],
               "its last thread has ended")
    assert run.finish("\n\n").out == "000 403 200 \n"


def test_the_next_run_removes_what_a_killed_one_left(tls):
    run = tls.start(*SECRET, "--", "sh", "-c", "echo $SSL_CERT_FILE < $SSL_CERT_FILE; read _")
    bundle, process = Path(run.line()), process_of(run)
    tls.sh("true", *SECRET).ok()
    assert bundle.exists()
    run.kill()
    run.finish()
    wait_until(lambda: tls.sh("true", *SECRET).code == 0 and not bundle.parent.exists(),
               "it is gone")
    wait_until(lambda: is_dead(process), "nsbox-tls has ended")


def test_asking_about_requests(tls):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        fd = theirs.fileno()
        run = tls.start("--ask", f"--events-fd={fd}", f"--control-fd={fd}",
                        "--allowed-requests=GET good.test/**", "--", "sh", "-c", STATUS + f"""
            for path in a?q a b b c; do status -d x {MOCK}/$path; done
            status -d x http://good.test/d""", pass_fds=[fd])
        for path, answer in [("/a", "allow POST good.test/a"), ("/b", "allow-once good.test/b"),
                             ("/b", "deny-once good.test"), ("/c", "deny good.test/c"),
                             ("/d", "allow bad.test/d\nallow good.test/d")]:
            while (event := json.loads(read_line(ours.fileno())))["event"] != "ask":
                pass
            assert (event["host"], event["method"], event["path"]) == ("good.test", "POST", path)
            ours.sendall(f"{answer}\n".encode())
        result = run.finish()
    assert result.out == "200 200 200 403 403 200 " and "must name one host" in result.err


def test_the_settings_of_srt(tls):
    settings = {"network": {"allowedDomains": ["good.test"], "tlsTerminate": {},
                            "allowRead": ["good.test/read"], "allowWrite": ["good.test/write"],
                            "denyWrite": [{"path": ["good.test/write/*/x"], "reason": "Not x"}]},
                "credentials": {"envVars": [{"name": "TOKEN", "mode": "mask"}]}}
    out = tls.sh(STATUS + f"""
        status -H "X: $TOKEN" {MOCK}/read/a; status -d x {MOCK}/read/a; status -d x {MOCK}/write/a
        status {MOCK}/write/a/b/x; curl -sd x {MOCK}/write/a/b/x/y; echo $TOKEN
    """, tls.policy(json.dumps(settings), "srt.json")).ok()
    assert out.startswith("200 403 200 200 ") and "Not x" in out and TOKEN not in out
    assert f"X: {TOKEN}" in tls.lab.log("tls")
    for name, text in {
        "unless": '{"network": {"denyRead": [{"path": "a.test", "unless": ["a.test/b"]}]}}',
        "caKeyPath": '{"network": {"tlsTerminate": {"caKeyPath": "key"}}}',
        "decode": '{"credentials": {"envVars": [{"name": "A", "mode": "mask", "decode": "jwt"}]}}',
        "mode": '{"credentials": {"files": [{"path": "a", "mode": "mask"}]}}',
    }.items():
        tls.sh("true", tls.policy(text, "srt.json")).refused(name)


def test_explaining_a_url(world):
    policy = world.policy("""
        [network]
        allowed_domains = example.com
        allowed_requests = GET|HEAD api.test/repos/**, git.test:8443/app.git/**
        denied_requests = POST git.test/**/git-receive-pack "No, not here"
    """)
    for question, answer in {
        "https://api.test/repos/a?x=/..": "allow GET|HEAD api.test/repos/**  (",
        "DELETE https://api.test/repos/a": f"deny {NOT_LISTED}\n",
        "https://api.test/repos/../x": "deny the path has a dot segment",
        "POST https://git.test:8443/app.git/git-receive-pack": "deny No, not here: POST git.test/",
        "https://git.test/app.git/": "deny host is not on the allow list",
        "http://example.com": "allow example.com  (",
        "api.test:443": "allow api.test, but request rules apply",
    }.items():
        assert world.run(policy, f"--explain-host={question}").ok().startswith(answer)


def test_a_request_rule_opens_its_address_to_no_uninspected_name(world):
    flags = *allow("*"), "--allowed-requests=127.0.0.1:8080/a"
    assert world.run(*flags, "--explain-host=http://127.0.0.1:8080/a").ok().startswith("allow")
    assert "loopback" in world.run(*flags, "--explain-host=http://localhost:8080/b").ok()


def test_refusals_at_launch(world):
    world.env["TOKEN"] = TOKEN
    secret = "--secret-env=TOKEN good.test"
    world.sh("true", secret, env={"TOKEN": TOKEN + "\n"}).refused("must be one line")
    world.sh("true", secret, "--set-env=TOKEN=x").refused("set_env must not set")
    world.sh("true", secret, "--mode=host").refused("needs mode = filtered")
    assert "TOKEN is not set" in world.sh("true", secret, env={"TOKEN": ""}).err
    assert world.sh("echo $TOKEN", secret, "--mode=none").ok().startswith("nsbox")


def test_nsbox_tls_is_taken_from_beside_nsbox_and_is_protected(world):
    secret, env = "--secret-env=TOKEN good.test", {"TOKEN": TOKEN}
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    world.sh("true", secret, env=env).refused("bin/nsbox-tls, which is missing", "make install")
    attempt = "cd bin; touch other; ! (cp /bin/true nsbox-tls || rm nsbox-tls) 2>/dev/null"
    world.sh(attempt, "--allow-write=.").ok()
    assert not world.path("bin/nsbox-tls").exists()
    program = (world.tools / "nsbox-tls").read_bytes()
    world.write("bin/nsbox-tls", program, 0o755)
    world.sh(attempt, "--allow-write=.", secret, env=env).ok()
    assert world.path("bin/nsbox-tls").read_bytes() == program


def test_a_broken_nsbox_tls_ends_the_run(world):
    rule, script = "--allowed-requests=good.test", ": < $SSL_CERT_FILE; sleep 60"
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    world.write("bin/nsbox-tls", "", 0o644)
    world.sh(script, rule).refused("cannot start", "Permission denied")
    world.write("bin/nsbox-tls", "#!/bin/sh\n", 0o755)
    world.sh(script, rule).refused("ended as it started")


def test_nsbox_tls_of_another_user_gets_no_secret(world):
    if not IS_ROOT:
        pytest.skip("only root can give a file to another user")
    secret, env = "--secret-env=TOKEN good.test", {"TOKEN": TOKEN}
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    program = world.write("bin/nsbox-tls", (world.tools / "nsbox-tls").read_bytes(), 0o755)
    world.sh("true", secret, env=env).ok()
    os.chown(program, 4343, 4343)
    world.sh("true", secret, env=env).refused("belongs to another user")
