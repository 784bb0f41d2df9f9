"""What file reports cost: observer.py NSBOX prints rows of a Markdown table."""

import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Callable

FILES = 10_000
ROUNDS = 9
SIGNALLED_CALLS = 100_000
REPORTS = ["--violations", "--suggest"]

REFUSED_WRITES = """
import os, sys
for count in sys.stdin:
    for n in range(int(count)):
        try: os.open(f"../refused-{count.strip()}-{n}", os.O_WRONLY | os.O_CREAT)
        except OSError: pass
    print(flush=True)
"""

# Through ctypes, since Python itself would try again.
SIGNALLED_WRITES = f"""
import ctypes, errno, os, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, sys.argv[1] != "restart")
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
interrupted = 0
for _ in range({SIGNALLED_CALLS}):
    fd = libc.open(b"signalled", os.O_WRONLY | os.O_CREAT, 0o600)
    interrupted += fd < 0 and ctypes.get_errno() == errno.EINTR
    libc.close(fd)
signal.setitimer(signal.ITIMER_REAL, 0)
print(interrupted)
"""

# With no path to read and judge, all that is added is the kernel's round trip.
TIMED_OPENS = """
import ctypes, os, statistics, time
libc = ctypes.CDLL(None)
for path in b"timed", None:
    times = []
    for _ in range(20_000):
        start = time.perf_counter()
        libc.close(libc.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        times.append(time.perf_counter() - start)
    print(statistics.median(times) * 1e6)
"""


def make_archive(path: Path) -> None:
    content = b"a line of a small source file\n" * 30
    with tarfile.open(path, "w") as archive:
        for number in range(FILES):
            member = tarfile.TarInfo(f"tree/folder{number // 100}/file{number}.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def compare(name: str, nsbox: list[str], command: list[str], prepare: Callable[[], None]) -> None:
    """Take turns with and without reports, so that noise falls on both alike."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(2 * ROUNDS):
        observed = turn % 4 in (1, 2)
        prepare()
        start = time.perf_counter()
        flags = REPORTS if observed else []
        subprocess.run([*nsbox, *flags, *command], check=True, stdout=subprocess.PIPE)
        seconds[observed].append(time.perf_counter() - start)
    off, on = (1000 * statistics.median(seconds[observed]) for observed in (False, True))
    print(f"| {name} | {on / off:.2f} times as long ({on:.0f} ms against {off:.0f} ms) |")


def fresh_folder() -> None:
    """Deleting the last tree instead would slow the next run down, as ext4 shuns fresh inodes."""
    if os.path.exists("tree"):
        os.rename("tree", tempfile.mkdtemp(dir="."))


def cost_of_a_call(nsbox: list[str]) -> None:
    command = [sys.executable, "-Bc", TIMED_OPENS]
    on = subprocess.check_output(nsbox + REPORTS + command).split()
    off = subprocess.check_output(nsbox + command).split()
    whole, trip = (float(slow) - float(fast) for slow, fast in zip(on, off))
    print(f"| Added to an open for writing | {whole:.1f} µs, of which {trip:.1f} µs "
          "is the kernel's round trip |")


def resident_kib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0])


def memory(nsbox: list[str]) -> None:
    """Nobody reads the events until the end, which is the worst case."""
    reader, writer = os.pipe()
    command = [*nsbox, *REPORTS, f"--events-fd={writer}", sys.executable, "-Bc", REFUSED_WRITES]
    sizes = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          stderr=subprocess.PIPE, pass_fds=[writer]) as run:
        os.close(writer)
        assert run.stdin and run.stdout
        for count in (10_000, 90_000):
            print(count, file=run.stdin, flush=True)
            run.stdout.readline()
            sizes.append(resident_kib(run.pid))
        run.communicate()
    with open(reader) as stream:
        refused = sum(event.get("count", event["event"] == "deny")
                      for event in map(json.loads, stream))
    print(f"| nsbox's memory after 10,000 and {refused:,} refused writes "
          f"| {sizes[0]:,} KiB and {sizes[1]:,} KiB |")


def interruptions(nsbox: list[str]) -> None:
    def count(flags: list[str], handler: str) -> int:
        command = [*nsbox, *flags, sys.executable, "-Bc", SIGNALLED_WRITES, handler]
        return int(subprocess.check_output(command))

    print(f"| EINTR in {SIGNALLED_CALLS:,} opens, at 1,000 signals a second "
          f"| {count(REPORTS, 'interrupt')} ({count(REPORTS, 'restart')} with `SA_RESTART`, "
          f"{count([], 'interrupt')} with no reports) |")


def main() -> None:
    nsbox = [os.path.abspath(sys.argv[1]), "--allow-write=.", "--mandatory-deny-search-depth=0"]
    top = Path(tempfile.mkdtemp(prefix="nsbox-bench-"))
    try:
        make_archive(top / "files.tar")
        (top / "project").mkdir()
        os.chdir(top / "project")
        unpack = ["tar", "--no-same-owner", "-xf", "../files.tar"]
        compare(f"Unpacking {FILES:,} small files, with reports", nsbox, unpack, fresh_folder)
        grep = ["grep", "-rc", "source", *["tree"] * 5]
        compare("`grep -r` over them, with reports", nsbox, grep, lambda: None)
        cost_of_a_call(nsbox)
        memory(nsbox)
        interruptions(nsbox)
    finally:
        shutil.rmtree(top)


if __name__ == "__main__":
    main()
