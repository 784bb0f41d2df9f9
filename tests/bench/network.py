#!/usr/bin/python3
"""Measures the bridge, and prints rows of a Markdown table: network.py PATH/TO/nsbox

It runs in namespaces of its own, with the server across a veth pair.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, NamedTuple

NAME, PORT = "far.test", "7000"
SOCAT_PORT, BARE_PORT, OWN_SOCAT_PORT = "7001", "7002", "7003"
GIB = 1 << 30
ROUNDS = 7


class Job(NamedTuple):
    connections: int
    size: int
    amount: int
    unit: str


BULK, SHORT = Job(1, GIB, 1024, "MiB/s"), Job(1000, 1, 1000, "a second")


class Usage(NamedTuple):
    mib: float
    descriptors: int
    wake_ups: int


def usage_of_bridge(nsbox: int) -> Usage:
    children = Path(f"/proc/{nsbox}/task/{nsbox}/children").read_text().split()
    directory = next(f for f in (Path("/proc", child) for child in children)
                     if (f / "comm").read_text() == "nsbox-bridge\n")
    status = dict(line.split()[:2] for line in (directory / "status").read_text().splitlines()
                  if len(line.split()) > 1)
    return Usage(int(status["VmRSS:"]) / 1024, len(os.listdir(directory / "fd")),
                 int(status["voluntary_ctxt_switches:"]))


class Bench:
    def __init__(self, nsbox: str, directory: Path) -> None:
        self.traffic = str(directory / "traffic")
        self.sandbox = [nsbox, f"--allowed-domains={NAME}:{PORT}", "--parent-proxy=none", "--"]
        source = Path(__file__).with_name("traffic.c")
        subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", "-o", self.traffic, source], check=True)
        (directory / "hosts").write_text(f"10.99.0.2 {NAME}\n")
        server = subprocess.Popen(["unshare", "-n", self.traffic, "serve"])
        subprocess.run(["sh", "-ec", f"""
            mount --bind {directory}/hosts /etc/hosts; ip link set lo up
            until test "$(cat /proc/{server.pid}/comm)" = traffic; do sleep 0.01; done
            ip link add wire type veth peer name wire netns {server.pid}
            ip addr add 10.99.0.1/24 dev wire; ip link set wire up
            nsenter -t {server.pid} -n sh -ec 'ip addr add 10.99.0.2/24 dev wire
                                               ip link set wire up'"""], check=True)
        for program, port in ("socat", SOCAT_PORT), (nsbox, OWN_SOCAT_PORT):
            subprocess.Popen(["socat", f"TCP-LISTEN:{port},fork,reuseaddr", f"TCP:{NAME}:{PORT}"],
                             executable=program)
        subprocess.Popen([self.traffic, "proxy", "10.99.0.2"])
        time.sleep(0.5)

    def tunnelled(self, mode: str, connections: int, size: int) -> list[str]:
        target = f"{NAME}:{PORT}"
        return [self.traffic, mode, "127.0.0.1", "3128", target, str(connections), str(size)]

    def compare(self, work: str, job: Job, own: str, *others: str) -> None:
        amounts = [str(job.connections), str(job.size)]
        fetch = [self.traffic, "fetch"]
        inside = self.sandbox[1:] + self.tunnelled("fetch", job.connections, job.size)
        commands = {"nsbox": [self.sandbox[0], *inside],
                    "no namespaces": [self.sandbox[0], "--namespaces=no", *inside],
                    "direct": [*fetch, NAME, PORT, "-", *amounts],
                    "socat": [*fetch, "127.0.0.1", SOCAT_PORT, "-", *amounts],
                    "as socat": [*fetch, "127.0.0.1", OWN_SOCAT_PORT, "-", *amounts],
                    "bare proxy": [*fetch, "127.0.0.1", BARE_PORT, f"{NAME}:{PORT}", *amounts]}
        rounds = [[job.amount / float(subprocess.check_output(commands[name]))
                   for name in (own, *others)] for _ in range(ROUNDS)]
        rate, *rates = (statistics.median(r[i] for r in rounds) for i in range(len(rounds[0])))
        row(work, f"{rate:,.0f} {job.unit}",
            ", ".join(f"{name} {other:,.0f}" for name, other in zip(others, rates)),
            ", ".join(f"{rate / other:.2f} x {name}" for name, other in zip(others, rates)))

    def start(self, *jobs: list[str]) -> tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]:
        """Runs the jobs in one sandbox, which waits for a line of input after each."""
        script = "".join(" ".join(job) + "; read _ || exit 0; " for job in jobs)
        nsbox = subprocess.Popen([*self.sandbox, "sh", "-ec", script], bufsize=0,
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert nsbox.stdin and nsbox.stdout
        return nsbox, nsbox.stdin, nsbox.stdout

    def idle_tunnels(self) -> None:
        nsbox, _, output = self.start(self.tunnelled("fetch", 4000, 0))
        with nsbox:
            float(output.readline())
            time.sleep(0.2)
            before = usage_of_bridge(nsbox.pid)
            time.sleep(2)
            after = usage_of_bridge(nsbox.pid)
        row("4,000 idle tunnels", f"{after.mib:.1f} MiB resident, {after.descriptors:,} "
            f"descriptors, {after.wake_ups - before.wake_ups} wake-ups in 2 s")

    def short_connections(self) -> None:
        nsbox, go_on, output = self.start(self.tunnelled("fetch", 1000, 1),
                                          self.tunnelled("fetch", 20000, 1))
        seen: list[Usage] = []
        with nsbox:
            for _ in range(2):
                float(output.readline())
                time.sleep(0.2)
                seen.append(usage_of_bridge(nsbox.pid))
                go_on.write(b"\n")
        row("20,000 short connections", f"{seen[0].mib:.2f} to {seen[1].mib:.2f} MiB resident, "
            f"{seen[0].descriptors} to {seen[1].descriptors} descriptors")

    def slow_reader(self) -> None:
        nsbox, _, output = self.start(self.tunnelled("check", 1, 2 * GIB))
        os.set_blocking(output.fileno(), False)
        seen: list[float] = []
        with nsbox:
            while (seconds := output.read()) is None:
                time.sleep(0.2)
                seen.append(usage_of_bridge(nsbox.pid).mib)
        row("2 GiB to a slow reader", f"intact after {float(seconds):.0f} s, "
            f"{min(seen):.2f} to {max(seen):.2f} MiB resident")


def row(work: str, nsbox: str, others: str = "", ratios: str = "") -> None:
    print(f"| {work} | {nsbox} | {others} | {ratios} |", flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if os.getpid() != 1:  # in a PID namespace, nothing outlives the run
        as_root = ["-r"] if os.getuid() else []
        os.execvp("unshare", ["unshare", *as_root, "-nmpf", "--kill-child", "--mount-proc",
                              sys.executable, *sys.argv])
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(os.path.abspath(sys.argv[1]), Path(directory))
        bench.compare("One tunnel, 1 GiB", BULK, "nsbox", "direct", "socat")
        bench.compare("New connections, one after another", SHORT, "nsbox",
                      "direct", "bare proxy", "socat")
        bench.compare("One tunnel, with no namespaces", BULK, "no namespaces", "direct", "socat")
        bench.compare("New connections, with no namespaces", SHORT, "no namespaces",
                      "direct", "socat")
        bench.compare("One stream of 1 GiB, as `socat`", BULK, "as socat", "socat")
        bench.compare("New connections, as `socat`", SHORT, "as socat", "socat")
        bench.short_connections()
        bench.slow_reader()
        bench.idle_tunnels()


if __name__ == "__main__":
    main()
