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

NAME, PORT, RELAY_PORT = "far.test", "7000", "7001"
GIB = 1 << 30
ROUNDS = 7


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
        subprocess.Popen(["socat", f"TCP-LISTEN:{RELAY_PORT},fork,reuseaddr", f"TCP:{NAME}:{PORT}"])
        time.sleep(0.5)

    def tunnelled(self, mode: str, connections: int, size: int) -> list[str]:
        target = f"{NAME}:{PORT}"
        return [self.traffic, mode, "127.0.0.1", "3128", target, str(connections), str(size)]

    def compare(self, work: str, connections: int, size: int, amount: float, unit: str,
                *flags: str) -> None:
        job = ["-", str(connections), str(size)]
        sandbox = [self.sandbox[0], *flags, *self.sandbox[1:]]
        commands = (sandbox + self.tunnelled("fetch", connections, size),
                    [self.traffic, "fetch", NAME, PORT, *job],
                    [self.traffic, "fetch", "127.0.0.1", RELAY_PORT, *job])
        rounds = [[amount / float(subprocess.check_output(command)) for command in commands]
                  for _ in range(ROUNDS)]
        nsbox, direct, socat = (statistics.median(r[i] for r in rounds) for i in range(3))
        row(work, f"{nsbox:,.0f} {unit}", f"direct {direct:,.0f}, socat {socat:,.0f}",
            f"{nsbox / direct:.2f} x direct, {nsbox / socat:.1f} x socat")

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
        bench.compare("One tunnel, 1 GiB", 1, GIB, 1024, "MiB/s")
        bench.compare("New connections, one after another", 1000, 1, 1000, "a second")
        bench.compare("One tunnel, with no namespaces", 1, GIB, 1024, "MiB/s", "--namespaces=no")
        bench.compare("New connections, with no namespaces", 1000, 1, 1000, "a second",
                      "--namespaces=no")
        bench.short_connections()
        bench.slow_reader()
        bench.idle_tunnels()


if __name__ == "__main__":
    main()
