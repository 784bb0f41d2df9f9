#!/usr/bin/python3
"""Measures nsbox-tls, and prints rows of a Markdown table: tls.py PATH/TO/nsbox [SRT]

It runs in namespaces of its own. curl is the client, and nginx the server, across a veth pair.
"""

import json
import os
import select
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from network import GIB, row

NAME = "far.test"
ROUNDS, REQUESTS, LAUNCHES = 5, 500, 60
CURL = ["curl", "--http1.1", "--fail-early", "-fsS", "-o", "/dev/null"]
NGINX = """
    daemon off; master_process off; user root; pid nginx.pid; events {}
    http {
        access_log off; keepalive_requests 1000000; ssl_protocols TLSv1.3;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
        uwsgi_temp_path .; scgi_temp_path .;
        server { listen 443 ssl; root .; ssl_certificate site.pem; ssl_certificate_key site.key; }
    }"""
SRT_SETTINGS = {
    "network": {"allowedDomains": [NAME], "deniedDomains": [], "tlsTerminate": {},
                "allowRead": [NAME]},
    "filesystem": {"allowWrite": [], "denyWrite": [], "denyRead": []},
}
RULE = ["--parent-proxy=none", f"--allowed-requests=GET {NAME}/**"]
SECRET = [*RULE, f"--secret-env=TOKEN {NAME}"]


def start_server() -> None:
    Path("nginx.conf").write_text(NGINX)
    Path("srt.json").write_text(json.dumps(SRT_SETTINGS))
    subprocess.run(["sh", "-ec", f"""
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={NAME} \\
            -addext subjectAltName=DNS:{NAME} -keyout site.key -out site.pem 2>/dev/null
        head -c {GIB // 4} /dev/urandom | base64 -w0 | head -c {GIB // 4} > large; echo ok > small
        (echo 127.0.0.1 localhost; echo 10.99.0.2 {NAME}) > hosts
        mount --bind hosts /etc/hosts; ip link set lo up
        unshare -n nginx -p "$PWD" -c nginx.conf -e nginx.log &
        until test -s nginx.pid; do sleep 0.01; done
        ip link add wire type veth peer name wire netns $!
        ip addr add 10.99.0.1/24 dev wire; ip link set wire up
        nsenter -t $! -n sh -ec 'ip addr add 10.99.0.2/24 dev wire; ip link set wire up'
    """], check=True)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    site = os.path.abspath("site.pem")
    os.environ.update(SSL_CERT_FILE=site, CURL_CA_BUNDLE=site, NODE_EXTRA_CA_CERTS=site,
                      TOKEN="ghp_" + os.urandom(18).hex())


def fetching(file: str, count: int) -> list[str]:
    """Prints the seconds of each request. The first, which makes the connection, is not counted."""
    return ["sh", "-c", shlex.join([*CURL, "-w", "%{time_total}\\n"])
            + f' -H "Authorization: Bearer $TOKEN" "https://{NAME}/small"'
            + f' -o /dev/null "https://{NAME}/{file}?[1-{count}]"']


def compare(work: str, sandboxes: dict[str, list[str]], command: list[str], amount: float,
            unit: str) -> None:
    rates: dict[str, list[float]] = {name: [] for name in sandboxes}
    for _ in range(ROUNDS):
        for name, sandbox in sandboxes.items():
            seconds = subprocess.check_output(sandbox + command).split()[1:]
            rates[name].append(amount / sum(map(float, seconds)))
    rate = {name: statistics.median(rates[name]) for name in rates}
    others = [name for name in ("direct", "srt") if name in rate]
    for name in "a rule", "a secret":
        row(f"{work}, with {name}", f"{rate[name]:,.0f} {unit}",
            ", ".join(f"{other} {rate[other]:,.0f}" for other in others),
            ", ".join(f"{rate[name] / rate[other]:.2f} x {other}" for other in others))


def memory(nsbox: str) -> None:
    """Samples nsbox-tls from the end of a first small request to the end of the download."""
    command = "; ".join(f'{shlex.join([*CURL, f"https://{NAME}/{file}"])} || exit; echo'
                        for file in ("small", "large?[1-8]"))
    with subprocess.Popen([nsbox, *SECRET, "--", "sh", "-c", command + "; read _"], bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert run.stdout and run.stdout.read(1)
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        process = next(path for path in (Path("/proc", child) for child in children)
                       if (path / "comm").read_text() == "nsbox-tls\n")
        seen = []
        while not select.select([run.stdout], [], [], 0.1)[0]:
            pages = int((process / "statm").read_text().split()[1])
            seen.append(pages * os.sysconf("SC_PAGESIZE") / 2**20)
        assert run.stdout.read(1)
    half = len(seen) // 2
    row("Memory of nsbox-tls over 2 GiB, with a secret", f"{max(seen[half:]):.1f} MiB at most",
        f"in the first half {max(seen[:half]):.1f}")


def launch(nsbox: str, work: str, command: list[str]) -> None:
    policies = SECRET, ["--parent-proxy=none", f"--allowed-domains={NAME}"]
    times: list[list[float]] = [[], []]
    for _ in range(LAUNCHES):
        for flags, taken in zip(policies, times):
            time.sleep(0.03)  # The kernel tears down the last network namespace meanwhile.
            start = time.perf_counter()
            pid = os.posix_spawn(nsbox, [nsbox, *flags, "--", *command], os.environ)
            assert os.waitpid(pid, 0)[1] == 0
            taken.append(1000 * (time.perf_counter() - start))
    inspected, plain = (statistics.median(taken) for taken in times)
    row(work, f"{inspected:.1f} ms", f"without them {plain:.1f}", f"{inspected - plain:+.1f} ms")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    if os.getpid() != 1:  # In a PID namespace, nothing outlives the run.
        as_root = ["-r"] if os.getuid() else []
        os.execvp("unshare", ["unshare", *as_root, "-nmpf", "--kill-child", "--mount-proc",
                              sys.executable, "-B", *sys.argv])
    nsbox = os.path.abspath(sys.argv[1])
    sandboxes: dict[str, list[str]] = {
        "direct": [], "a rule": [nsbox, *RULE, "--"], "a secret": [nsbox, *SECRET, "--"]}
    if srt := shlex.split("".join(sys.argv[2:])):
        program = os.path.abspath(srt[0]) if "/" in srt[0] else srt[0]
        sandboxes["srt"] = [program, *srt[1:], "--settings", "srt.json", "--"]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        start_server()
        launch(nsbox, "Launch with a rule and a secret", ["/bin/true"])
        # The short file keeps curl's parsing of the system's roots out of the comparison.
        fetch = f"exec {shlex.join(CURL)} --cacert $NODE_EXTRA_CA_CERTS https://{NAME}/small"
        launch(nsbox, "The same with one HTTPS request", ["sh", "-c", fetch])
        compare("HTTPS download, 512 MiB", sandboxes, fetching("large", 2), 512, "MiB/s")
        compare("HTTPS requests on one connection", sandboxes, fetching("small", REQUESTS),
                REQUESTS, "a second")
        memory(nsbox)


if __name__ == "__main__":
    main()
