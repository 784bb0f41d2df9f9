"""Runs one argument list under bubblewrap and under nsbox, and gathers what can be compared.

A word such as {data} stands for a descriptor, opened anew for each run; see `descriptors`.
"""

import contextlib
import difflib
import errno
import functools
import os
import pprint
import re
import select
import shlex
import shutil
import signal
import struct
import subprocess
from pathlib import Path
from typing import Any, Sequence

import pytest

from world import PATIENCE, Word, World, remove_tree

ALLOW_ALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)  # BPF: return SECCOMP_RET_ALLOW
STATUS_LINES = ("Umask", "Groups", "SigBlk", "SigIgn", "Cap", "NoNewPrivs", "Seccomp")


@functools.cache
def real_bwrap() -> str:
    found = shutil.which("bwrap")
    version = subprocess.getoutput(f"{shlex.quote(found)} --version") if found else ""
    if not version.startswith("bubblewrap 0.12") or "nsbox" in subprocess.getoutput("bwrap --help"):
        pytest.skip("the comparison needs bubblewrap 0.12 on PATH")
    return str(found)


def linked_bwrap(world: World) -> Path:
    link = world.top / "bin/bwrap"
    return link if link.exists() else world.symlink(link, world.nsbox)


def lay_out(world: World, probe: Path) -> None:
    """The host's files. `tree` can serve as the root, so it has the probe too."""
    remove_tree(world.project)
    world.files("file tree/a/b/ tree/c tree/probe low/a low/b/c high/a upper/ work/ odd,:\\/c")
    world.symlink("tree/b", "a")
    world.symlink("link", "../" * len(world.project.parts) + f"{world.project}/low")
    world.path("tree/probe").unlink()
    os.link(probe, world.path("tree/probe"))


def descriptors(names: Sequence[str], paths: dict[str, Any],
                stack: contextlib.ExitStack) -> dict[str, int]:
    """A name's digits only tell several of a kind apart."""
    contents = {"data": b"some data", "filter": ALLOW_ALL, "empty": b"", "info": b"", "status": b"",
                "args": b"--dir\0/listed\0--setenv\0FROM\0a list\0", "nested": b"--args\0000\0",
                "short": b"--chdir", "stop": b"--clearenv\0word\0--unknown\0"}
    opened = {}
    for name in names:
        kind = name.rstrip("0123456789")
        if kind in paths:
            opened[name] = os.open(paths[kind], os.O_RDONLY)
        else:
            opened[name] = os.memfd_create(kind)
            os.pwrite(opened[name], contents[kind], 0)
        stack.callback(os.close, opened[name])
    return opened


def mount_facts(line: str) -> str:
    """All but the numbers, and the names that either program gives to its own scratch files."""
    mount, system = (part.split() for part in line.split(" - "))
    root, place, flags, *tags = mount[3:]
    is_scratch = re.match(r"/(newroot|bindfile|\d+$)", root) or (place, system[0]) == ("/", "tmpfs")
    options = re.sub(r",(lower|upper|work)dir\+?=[^,]*", "", system[2])
    return " ".join([place, flags, *(tag.split(":")[0] for tag in tags), *system[:2],
                     "" if is_scratch else f"{root} {options}"])


def mounts_in_sight(lines: list[str]) -> list[str]:
    """bubblewrap leaves the flags of a mount that another one covers; nsbox restricts it too."""
    covered = {(line.split()[1], line.split()[4]) for line in lines}
    return sorted("mount " + mount_facts(line) for line in lines
                  if (line.split()[0], line.split()[4]) not in covered)


def read_probe(output: str) -> tuple[list[str], dict[str, str]]:
    """The facts, and the namespaces' numbers."""
    facts, mounts, namespaces = [], [], {}
    for line in output.splitlines():
        kind, _, rest = line.partition(" ")
        if kind == "namespace":
            name, number = rest.split()
            namespaces[number] = name
            facts.append(f"own {name}: {int(number) != os.stat(f'/proc/self/ns/{name}').st_ino}")
        elif kind == "mountinfo":
            mounts.append(rest)
        elif kind != "status" or rest.startswith(STATUS_LINES):
            facts.append(line)
    return facts + mounts_in_sight(mounts), namespaces


def name_numbers(report: str, namespaces: dict[str, str]) -> str:
    """A namespace's number must be the one that the probe saw, and turns into its name."""
    return re.sub(r'(?<=-pid": )\d+|\d{10}', lambda found: namespaces.get(found[0], "N"), report)


def run_to_end(world: World, *words: Word, **options: Any) -> int:
    """After some failures bubblewrap leaves a child behind, so the whole group is ended."""
    process = world.spawn(*words, stdin=subprocess.DEVNULL, **options)
    handle = os.pidfd_open(process.pid)
    select.select([handle], [], [], PATIENCE)
    os.close(handle)
    os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def observe(world: World, program: Word, text: str, top: str, **options: Any) -> dict[str, Any]:
    probe = world.program("look_around", "-static")
    lay_out(world, probe)
    if top == "/":
        text = f"--ro-bind {probe} /probe {text} /probe {{proc}} / 7"
    elif top:
        text = f"{text} {probe} {{proc}} {top} 7"
    paths = {"proc": "/proc", "directory": world.path("tree"), "file": world.path("file"),
             **options.pop("paths", {})}
    with contextlib.ExitStack() as stack:
        names = sorted({"empty1", "empty2", "info", "status", *re.findall(r"{(\w+)}", text)})
        fds = descriptors(names, paths, stack)
        code = run_to_end(world, program, *shlex.split(text.format(**fds)), stdout=fds["empty1"],
                          stderr=fds["empty2"], pass_fds=fds.values(), **options)
        out, err, info, status = (os.fsdecode(os.pread(fds[name], 1 << 20, 0))
                                  for name in ("empty1", "empty2", "info", "status"))
    facts, namespaces = read_probe(out)
    world.path("tree/probe").unlink(missing_ok=True)
    host = {name: entry for name, entry in world.snapshot().items() if "work/" not in name}
    return {"code": code, "messages": err, "facts": facts, "host": host,
            "info": name_numbers(info, namespaces), "status": name_numbers(status, namespaces)}


def without_details(messages: str) -> str:
    """Cuts off bubblewrap's hints and scratch paths, and nsbox's cause and fix."""
    cut = r"(Can't make overlay mount on|Can't remount readonly on \S+|EINVAL\.|(?=\. Cause: )).*"
    as_in_glibc = messages.replace("Symbolic link loop", os.strerror(errno.ELOOP))
    return re.sub(cut, r"\1", as_in_glibc.replace("Not supported", os.strerror(errno.ENOTSUP)))


def differences(theirs: object, ours: object) -> str:
    left, right = (pprint.pformat(seen, width=200).splitlines() for seen in (theirs, ours))
    return "\n".join(difflib.unified_diff(left, right, "bubblewrap", "nsbox", n=0, lineterm=""))


def compare(world: World, text: str, top: str = "/", **options: Any) -> dict[str, Any]:
    """Asserts that the two agree, and returns what they did.

    The probe lists the files beneath `top`, and exits with 7. With no `top`, `text` is all.
    `paths` names further files to stand for descriptors; the other options are World.spawn's.
    """
    programs = real_bwrap(), str(linked_bwrap(world))
    theirs, ours = (observe(world, program, text, top, **options) for program in programs)
    for seen in theirs, ours:
        seen["messages"] = without_details(seen["messages"])
    assert ours == theirs, f"{text}\n{differences(theirs, ours)}"
    return ours
