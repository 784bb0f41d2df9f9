"""What file reports cost. Prints table rows.

usage: observer.py NSBOX, after `make build/bench/answer`
"""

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
ROUNDS = 8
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


def make_archive(path: Path) -> None:
    content = b"a line of a small source file\n" * 30
    with tarfile.open(path, "w") as archive:
        for number in range(FILES):
            member = tarfile.TarInfo(f"tree/directory{number // 100}/file{number}.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def compare(plain: list[str], watched: dict[str, list[str]], prepare: Callable[[], None]) -> None:
    """The commands take turns, in a changing order, so that noise falls on all alike."""
    commands = [("", plain), *watched.items()]
    times: dict[str, list[float]] = {work: [] for work, _ in commands}
    for _ in range(ROUNDS):
        commands.append(commands.pop(0))
        for work, command in commands:
            prepare()
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.PIPE)
            times[work].append(1000 * (time.perf_counter() - start))
    off = statistics.median(times[""])
    for work in watched:
        on = statistics.median(times[work])
        row(work, f"{on:.0f} ms", f"no reports: {off:.0f} ms", f"{on / off:.2f} x")


def fresh_directory() -> None:
    """The last tree is emptied, so that it never reaches the disk, and kept.

    To delete it would slow the next run down, as ext4 shuns freshly freed inodes.
    """
    if os.path.exists("tree"):
        for file in Path("tree").glob("*/*"):
            os.truncate(file, 0)
        os.rename("tree", tempfile.mkdtemp(dir="."))


def unpacking(nsbox: list[str], answer: str) -> None:
    tar = ["tar", "--no-same-owner", "-xf", "../files.tar"]
    compare(nsbox + tar, {
        f"Unpacking {FILES:,} small files, with reports": nsbox + REPORTS + tar,
        "The same, under a listener that only answers": [*nsbox, answer, "at-once", *tar],
        "The same, under one that also reads each path": [*nsbox, answer, "reading", *tar],
    }, fresh_directory)


def searching(nsbox: list[str]) -> None:
    grep = ["grep", "-rc", "source", *["tree"] * 5]
    compare(nsbox + grep, {"`grep -r` over those files, with reports": nsbox + REPORTS + grep},
            lambda: None)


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
    row(f"Resident memory after {refused:,} refused writes", f"{sizes[1]:,} KiB",
        f"after 10,000: {sizes[0]:,} KiB", f"{sizes[1] / sizes[0]:.2f} x")


def interruptions(nsbox: list[str]) -> None:
    def count(flags: list[str], handler: str) -> int:
        command = [*nsbox, *flags, sys.executable, "-Bc", SIGNALLED_WRITES, handler]
        return int(subprocess.check_output(command))

    row(f"EINTR in {SIGNALLED_CALLS:,} opens at 1,000 signals a second, with reports",
        f"{count(REPORTS, 'interrupt')}; {count(REPORTS, 'restart')} with `SA_RESTART`",
        f"no reports: {count([], 'interrupt')}", "")


def main() -> None:
    nsbox = [os.path.abspath(sys.argv[1]), "--allow-write=.", "--mandatory-deny-search-depth=0"]
    top = Path(tempfile.mkdtemp(prefix="nsbox-bench-", dir="/var/tmp"))
    try:
        make_archive(top / "files.tar")
        (top / "project").mkdir()
        os.chdir(top / "project")
        unpacking(nsbox, os.path.join(os.path.dirname(nsbox[0]), "bench/answer"))
        searching(nsbox)
        memory(nsbox)
        interruptions(nsbox)
    finally:
        shutil.rmtree(top)


if __name__ == "__main__":
    main()
