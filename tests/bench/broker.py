"""What the broker adds to real work, against the same work with no sandbox. Prints table rows.

usage: broker.py NSBOX LISTENER [FLAG...]
"""

import io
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
SOURCES = 60
ROUNDS = int(os.environ.get("ROUNDS", "5"))
ONLY = os.environ.get("ONLY", "")
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]

C_SOURCE = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
""" + "".join(f"""
static int step{n}(const char *text) {{
    int sum = {n};
    for (size_t i = 0; i < strlen(text); i++) sum = sum * 31 + atoi(text + i);
    return printf("%d", sum);
}}""" for n in range(12)) + """
int NAME(const char *text) { return """ + " + ".join(f"step{n}(text)" for n in range(12)) + "; }\n"

MAKEFILE = """all: $(patsubst %.c,out/%.o,$(wildcard *.c))
\tar rc out/all.a $^
out/%.o: %.c
\t@mkdir -p out
\tgcc -O2 -DNAME=$* -MMD -c -o $@ $<
"""


def make_archive(path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for number in range(FILES):
            content = f"line of small source file {number}\n".encode() * (10 + number % 200)
            member = tarfile.TarInfo(f"out/directory{number // 100}/file{number}.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def set_aside() -> None:
    """The last output is emptied and kept, since ext4 is slow to reuse inodes freed just now."""
    if os.path.exists("out"):
        for directory, _, names in os.walk("out"):
            for name in names:
                if os.access(path := os.path.join(directory, name), os.W_OK):
                    os.truncate(path, 0)
        os.rename("out", tempfile.mkdtemp(dir=".."))


def compare(command: list[str], sandboxes: dict[str, list[str]],
            prepare: Callable[[], None] = set_aside) -> None:
    """The runs take turns, in a changing order, so that noise falls on all alike."""
    runs = [(work, words) for work, words in sandboxes.items() if ONLY in work]
    runs.append(("", []))
    times: dict[str, list[float]] = {work: [] for work, _ in runs}
    for _ in range(ROUNDS if len(runs) > 1 else 0):
        runs.append(runs.pop(0))
        for work, sandbox in runs:
            prepare()
            start = time.perf_counter()
            subprocess.run(sandbox + command, check=True, stdout=subprocess.PIPE)
            times[work].append(1000 * (time.perf_counter() - start))
    for work in filter(times.__contains__, sandboxes):
        inside, outside = statistics.median(times[work]), statistics.median(times[""])
        print(f"| {work} | {inside:.0f} ms | no sandbox: {outside:.0f} ms | "
              f"{inside / outside:.2f} x |", flush=True)


def enter(top: Path, name: str) -> None:
    (top / name).mkdir()
    os.chdir(top / name)


def measure(top: Path, nsbox: list[str], listener: str) -> None:
    make_archive(top / "files.tar")
    tar = ["tar", "--no-same-owner", "-xf", str(top / "files.tar")]

    enter(top, "build")
    for number in range(SOURCES):
        Path(f"source{number}.c").write_text(C_SOURCE)
    Path("Makefile").write_text(MAKEFILE)
    compare(["make", "-s", f"-j{os.cpu_count()}"],
            {"A parallel C build": nsbox,
             "The same, with no namespaces": [*nsbox, "--namespaces=no"]})

    enter(top, "unpack")
    compare(tar, {f"Unpacking {FILES:,} files": nsbox,
                  "The same, with reports": [*nsbox, "--violations", "--suggest"],
                  "The same, with no namespaces": [*nsbox, "--namespaces=no"],
                  "The same, under a bare listener": [listener, "creates"]})

    enter(top, "search")
    subprocess.run(tar, check=True)
    Path(".env").touch()
    compare(["grep", "-rc", "source", *["out"] * 5], {
        f"`grep -r` over {5 * FILES:,} files": nsbox,
        "The same, with a file hidden in the writable tree": [*nsbox, "--deny-read=.env"],
        "The same, under a bare listener that opens every file": [listener, "opens"],
    }, lambda: None)

    for words in ["init", "-q"], ["add", "out"], ["commit", "-qm", "files"], ["gc", "-q"]:
        subprocess.run([*GIT, "-c", "gc.auto=0", *words], check=True)
    enter(top, "clone")
    compare(["git", "clone", "-q", f"file://{top}/search", "out"],
            {f"`git clone` of {FILES:,} files": nsbox,
             "The same, under a bare listener": [listener, "creates"]})


def main() -> None:
    nsbox = [os.path.abspath(sys.argv[1]), "--allow-write=.", *sys.argv[3:]]
    listener = os.path.abspath(sys.argv[2])
    top = Path(tempfile.mkdtemp(prefix="nsbox-bench-", dir="/var/tmp"))
    try:
        measure(top, nsbox, listener)
    finally:
        shutil.rmtree(top)


if __name__ == "__main__":
    main()
