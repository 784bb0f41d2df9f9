"""What a launch costs, beside bubblewrap, a bare clone, ripgrep and srt. Prints table rows.

usage: launch.py NSBOX FLOOR [--srt COMMAND] [--only WORD]
"""

import argparse
import json
import os
import random
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

PAUSE = 0.03  # seconds; the kernel tears network namespaces down in the background
ORDINARY_USER = 1234
TRUE = "/bin/true"
MASKED_FILES = """.bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc
    .mcp.json .vscode .idea .claude""".split()

Command = Sequence[str]


@dataclass
class Programs:
    nsbox: str
    floor: str
    srt: list[str]


def run_once(command: Command) -> float:
    """Milliseconds from spawn to reap."""
    program = shutil.which(command[0]) or command[0]
    quiet = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
             (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    words, environment = list(command), dict(os.environ)
    time.sleep(PAUSE)
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(program, words, environment, file_actions=quiet), 0)
    took = (time.perf_counter() - start) * 1000
    if status:
        raise SystemExit(f"{shlex.join(command)[:200]} ended with wait status {status}")
    return took


def medians(rounds: int, *commands: Command) -> list[float]:
    """Interleaved, after one round that warms the caches. The order changes from round to round,
    since a command pays for what the kernel still has to free after the one before."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for number in random.sample(range(len(commands)), len(commands)):
            times[number].append(run_once(commands[number]))
    return [statistics.median(column[1:]) for column in times]


def row(work: str, result: str, beside: str, ratio: str) -> None:
    print(f"| {work} | {result} | {beside} | {ratio} |", flush=True)


def enter(name: str) -> Path:
    """A new git repository beside the earlier ones, as the working directory."""
    project = Path(os.environ["HOME"]).parent / name
    subprocess.run(["git", "init", "-q", project], check=True)
    os.chdir(project)
    return project


def sandboxed(programs: Programs, name: str, policy: str, *command: str) -> Command:
    path = Path(f"../{name}.ini")
    path.write_text(f"[filesystem]\nallow_write = .\n{policy}\n")
    return [programs.nsbox, "--conf", str(path), "--", *(command or [TRUE])]


def bwrap(*options: str, program: Command = ("bwrap",)) -> Command:
    return [*program, "--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc",
            "--unshare-uts", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev",
            "--proc", "/proc", "--bind", os.getcwd(), os.getcwd(), "--chdir", os.getcwd(), *options,
            TRUE]


def ripgrep(directory: str) -> Command:
    """A search for protected names, to the depth of nsbox's scan."""
    return ["rg", "--files", "--hidden", "--no-ignore", "--max-depth", "3", directory,
            *(word for name in ("config", *MASKED_FILES) for word in ("--glob", name))]


def masks(paths: Sequence[Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind", os.devnull, str(path))]


def make_files(directory: Path, count: int) -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    files = [directory / f"file{number}" for number in range(count)]
    for file in files:
        file.touch()
    return files


def everyday_policy(project: Path) -> str:
    hidden = project.parent / "hidden"
    hidden.mkdir(exist_ok=True)
    return f"deny_read = {hidden}\n[network]\nallowed_domains = example.org"


def same_masks(planned: Command) -> list[str]:
    """bubblewrap's options for each path that the Plan protects, hides or holds."""
    plan = subprocess.check_output([*planned[:-2], "--plan"], text=True)
    options = []
    for kind, path in re.findall(r"^  (protect|hide|hold) +(\S+)", plan, re.MULTILINE):
        options += {"protect": ["--ro-bind", path, path], "hide": ["--tmpfs", path],
                    "hold": ["--ro-bind", os.devnull, path]}[kind]
    return options


def compare(work: str, own: float, name: str, peer: float) -> None:
    row(work, f"{own:.2f} ms", f"{name} {peer:.2f} ms", f"{own / peer:.2f} x")


def longer_commands(ours: Command, peer: Command) -> None:
    """The first write starts the broker, and after 10 ms the monitor starts to watch."""
    write, nap = ["/bin/touch", "made"], ["/bin/sleep", "0.05"]
    own, other = medians(40, [*ours[:-1], *write], [*peer[:-1], *write])
    compare("Launch of `touch FILE`", own, "bwrap, the same masks:", other)
    own, other = medians(40, [*ours[:-1], *nap], [*peer[:-1], *nap])
    compare("Launch of `sleep 0.05`, less its 50 ms", own - 50, "bwrap, the same masks:",
            other - 50)


def launch(programs: Programs) -> None:
    """bubblewrap gets a project of its own, as it leaves the files that it makes to mount on."""
    work = "Launch as root" if os.geteuid() == 0 else "Launch"
    theirs = enter("launch-bwrap")
    policy, hidden = everyday_policy(theirs), str(theirs.parent / "hidden")
    options = same_masks(sandboxed(programs, "launch", policy))
    peer, unmasked = bwrap(*options), bwrap()
    theirs = enter("launch-bwrap-few")
    kept = [word for name in ("hooks", "config") for word in
            ("--ro-bind", f"{theirs}/.git/{name}", f"{theirs}/.git/{name}")]
    peers = {f"bwrap, the same {sum(word.startswith('--') for word in options)} masks:": peer,
             "bwrap, 15 masks:": bwrap(*masks([theirs / name for name in MASKED_FILES]), *kept,
                                       "--tmpfs", hidden),
             "bwrap, no masks:": unmasked,
             "bare clone:": [programs.floor, TRUE]}
    enter("launch")
    ours = sandboxed(programs, "launch", policy)
    Path("../starter.ini").write_bytes(subprocess.check_output([programs.nsbox, "--init"]))
    own, starter, *others = medians(
        100, ours, [programs.nsbox, "--conf", "../starter.ini", TRUE], *peers.values())
    for name, other in zip(peers, others):
        compare(work, own, name, other)
    compare(f"{work}, with `--init`'s policy", starter, "the policy above:", own)
    if os.geteuid():
        longer_commands(ours, peer)
    if programs.srt:
        Path("../srt.json").write_text(json.dumps({
            "filesystem": {"allowWrite": ["."], "denyRead": [hidden], "denyWrite": []},
            "network": {"allowedDomains": ["example.org"], "deniedDomains": []}}))
        own, srt = medians(9, ours, [*programs.srt, "--settings", "../srt.json", TRUE])
        row(work, f"{own:.2f} ms", f"srt {srt:.0f} ms", f"{srt / own:.0f} x faster")


def without_namespaces(programs: Programs) -> None:
    ours = sandboxed(programs, "bare", everyday_policy(enter("bare")))
    bare = [ours[0], "--namespaces=no", *ours[1:]]
    own, usual = medians(200, bare, ours)
    row("Launch with no namespaces", f"{own:.2f} ms", f"with them {usual:.2f} ms",
        f"{own / usual:.2f} x")


def many_masks(programs: Programs) -> None:
    project = enter("masks")
    files = make_files(project / "few", 1000)
    make_files(project / "many", 10000)
    few, many = ([programs.nsbox, "--allow-write", name, "--deny-read", f"{name}/*", TRUE]
                 for name in ("few", "many"))
    compatible = bwrap(*masks(files), program=[programs.nsbox, "--bwrap"])
    bare = [programs.floor, TRUE, *(f"few/{file.name}" for file in files)]
    own, as_bwrap, least, peer = medians(15, few, compatible, bare, bwrap(*masks(files)))
    row("1,000 file masks", f"{own:.1f} ms", f"bwrap {peer:.0f} ms", f"{peer / own:.0f} x faster")
    row("The same mounts after a bare clone", f"{least:.1f} ms", f"bwrap {peer:.0f} ms",
        f"{peer / least:.0f} x faster")
    row("1,000 `--ro-bind`, as `bwrap`", f"{as_bwrap:.1f} ms", f"bwrap {peer:.0f} ms",
        f"{peer / as_bwrap:.0f} x faster")
    tenfold("masks", few, many)


def tenfold(what: str, few: Command, many: Command) -> None:
    small, large = medians(15, few, many)
    row(f"10,000 {what}", f"{large:.1f} ms", f"1,000: {small:.1f} ms", f"{large / small:.1f} x")


def many_directories(programs: Programs) -> None:
    project = enter("directories")
    for count in 1000, 10000, 100000:
        for number in range(count):
            (project / str(count) / str(number // 100) / str(number)).mkdir(parents=True)
    (project / "100000/config").touch()  # ripgrep fails if it finds nothing.
    few, many, most = ([programs.nsbox, "--allow-write", count, TRUE]
                       for count in ("1000", "10000", "100000"))
    tenfold("directories to scan", few, many)
    own, peer = medians(7, most, ripgrep("100000"))
    row("100,000 directories to scan", f"{own:.0f} ms", f"ripgrep {peer:.0f} ms",
        f"{own / peer:.2f} x")


def many_domains(programs: Programs) -> None:
    enter("domains")
    tenfold("domain rules", *(
        sandboxed(programs, f"domains{count}", "[network]\n" + "".join(
            f"allowed_domains = host{number}.example.org\n" for number in range(count)))
        for count in (1000, 10000)))


def scan(programs: Programs) -> None:
    project = enter("scan")
    for number in range(1000):
        make_files(project / str(number // 50) / str(number), 100)
    own, peer = medians(15, [programs.nsbox, "--allow-write", ".", "--plan"], ripgrep("."))
    row("Scan of 100,000 files", f"{own:.1f} ms", f"ripgrep {peer:.1f} ms", f"{own / peer:.2f} x")


def family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def total(pids: Sequence[int], file: str, field: str) -> int:
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/{file}").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.split(":")[0].endswith(field))


def idle(programs: Programs) -> None:
    """Only root can read init's memory figures."""
    command = sandboxed(programs, "idle", everyday_policy(enter("idle")), "cat")
    with subprocess.Popen(command, stdin=subprocess.PIPE) as sandbox:
        time.sleep(1)
        own = [pid for pid in family(sandbox.pid)
               if Path(f"/proc/{pid}/comm").read_text() != "cat\n"]
        before = total(own, "status", "ctxt_switches")
        time.sleep(5)
        woken = total(own, "status", "ctxt_switches") - before
        memory = total(own, "smaps_rollup", "Pss") / 1024
    row("An idle sandbox", f"{memory:.2f} MiB of PSS in {len(own)} processes", "",
        f"{woken} wake-ups in 5 s")


def in_scratch(uid: int, programs: Programs, work: Callable[[Programs], None]) -> None:
    """Use a child and copies of the programs, since the checkout may be unreadable to that user."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        copies = Programs(shutil.copy(programs.nsbox, f"{top}/nsbox"),
                          shutil.copy(programs.floor, top),
                          programs.srt if uid == os.getuid() else [])
        os.chown(top, uid, -1)
        if (child := os.fork()) == 0:
            try:
                if uid != os.getuid():
                    os.setgroups([])
                    os.setgid(uid)
                    os.setuid(uid)
                os.environ.clear()
                os.environ.update(HOME=f"{top}/home", PATH="/usr/bin:/bin")
                os.mkdir(f"{top}/home")
                work(copies)
            except BaseException as error:
                print(f"{work.__name__}: {error!r}", flush=True)
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nsbox")
    parser.add_argument("floor")
    parser.add_argument("--srt", default="", help="the command that starts srt")
    parser.add_argument("--only", default="", help="only the parts with this in their name")
    arguments = parser.parse_args()
    programs = Programs(arguments.nsbox, arguments.floor, shlex.split(arguments.srt))
    user = os.getuid() or ORDINARY_USER
    parts = [(user, work) for work in (launch, without_namespaces, many_masks, many_directories,
                                       many_domains, scan)]
    if os.getuid() == 0:
        parts[1:1] = [(0, launch)]
        parts.append((0, idle))
    for uid, work in parts:
        if arguments.only in work.__name__:
            in_scratch(uid, programs, work)


if __name__ == "__main__":
    main()
