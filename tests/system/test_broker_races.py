"""What the broker has judged is what it acts on, whatever changes meanwhile."""

import ctypes
import errno
import os
import textwrap

import pytest

import calls
from world import PYTHON

ROUNDS = int(os.environ.get("BROKER_RACE_ROUNDS", "300"))
FLAGS = "--allow-write=.", "--broker=yes", "--deny-write=fixed/file", "--deny-write=fixed/absent"
HIDDEN = "--deny-read=fixed/secret"

# A child changes what the paths mean, while its parent uses them. It goes on until a write has both
# worked and failed, which shows that the two did race.
RACE = """
import ctypes, mmap, os, sys
libc = ctypes.CDLL(None)
pages = [mmap.mmap(-1, 4096) for _ in range(3)]
file, absent, secret = [ctypes.byref(ctypes.c_char.from_buffer(page)) for page in pages]

def point_at(directory):
    for page, name in zip(pages, (b"file", b"absent", b"secret")):
        page[:len(directory + name) + 2] = directory + b"/" + name + b"\\0"

def exchange(one, other):
    libc.renameat2(-100, one, -100, other, 2)

def use(fd, act):
    if fd >= 0:
        act(fd)
        os.close(fd)
    return fd

def replace():
    libc.mknod(b"new", 0o100644, 0)
    return libc.rename(b"new", file)

acts = dict(
    write=lambda: use(libc.open(file, os.O_WRONLY | os.O_TRUNC), lambda fd: os.write(fd, b"x")),
    truncate=lambda: libc.truncate(file, 0),
    replace=replace,
    create=lambda: use(libc.open(absent, os.O_CREAT, 0o644), lambda fd: libc.unlink(absent)),
    mkdir=lambda: libc.mkdir(absent, 0o755) or libc.rmdir(absent),
    link=lambda: libc.link(file, b"alias") or use(os.open("alias", os.O_RDONLY), check),
    read=lambda: use(libc.open(secret, os.O_RDONLY), check))

def check(fd):
    libc.unlink(b"alias")
    assert os.read(fd, 9) != b"fixed/fil" and os.pread(fd, 6, 0) != hidden

hidden = sys.argv[2].encode()
point_at(b"{start}")
if not (child := os.fork()):
    while True:
        {change}
outcomes = set()
rounds = int(sys.argv[1])
while rounds > 0 or len(outcomes) < 2:
    rounds -= 1
    results = dict((name, act()) for name, act in acts.items() if name not in {left_out})
    outcomes.add(results["write"] >= 0)
os.kill(child, 9)
os.wait()
"""

CHANGES = {
    "memory": ("loose", 'point_at(b"fixed"); point_at(b"loose")'),
    "symlink": ("to-loose", 'exchange(b"to-loose", b"to-fixed")'),
    "directory": ("other", 'exchange(b"other", b"to-fixed")'),
    "last name": ("other", 'for n in b"file", b"secret": exchange(b"other/" + n, b"links/" + n)'),
    "through /proc": ("/proc/self/cwd/to-loose", 'exchange(b"to-loose", b"to-fixed")'),
}


def save(world, name, content):
    """Replace a file as an editor does. The first time, that takes its mask away."""
    world.write("../outside/saved", content).rename(world.path(name))


@pytest.mark.only_as("user")
@pytest.mark.parametrize("flags", [[], [HIDDEN]], ids=["writes", "reads"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_path_changes_its_meaning_during_the_call(world, change, flags):
    world.files("fixed/file fixed/secret loose/file loose/secret other/file other/secret")
    for name in "loose", "fixed":
        world.symlink(f"to-{name}", name)
    for name in "file", "secret":
        world.symlink(f"links/{name}", f"../fixed/{name}")
    start, statement = CHANGES[change]
    left_out = ["replace", "link"] if change == "last name" else []  # They act on the symlink.
    code = RACE.format(start=start, change=statement, left_out=left_out)
    script = 'touch started; echo up; read x; exec "$@"'
    process = world.start(*FLAGS, *flags, "--", "sh", "-c", script, "sh", PYTHON, "-ISc", code,
                          ROUNDS, "hidden" if flags else "-")
    assert process.line() == "up"
    save(world, "fixed/file", "fixed/file")
    save(world, "fixed/secret", "hidden")
    process.finish("\n", timeout=30 + ROUNDS / 50).ok()
    assert world.read("fixed/file") == "fixed/file"
    assert sorted(os.listdir(world.path("fixed"))) == ["file", "secret"]


SAVES = {
    "rename": "write('{0}.tmp'); os.rename('{0}.tmp', '{0}')",
    "backup": "os.rename('{0}', '{0}~'); write('{0}'); os.unlink('{0}~')",
    "unlink": "os.unlink('{0}'); write('{0}')",
    "lock": "write('{0}.lock'); os.rename('{0}.lock', '{0}')",
}


@pytest.mark.only_as("user")
@pytest.mark.parametrize("name, style, act", [
    *[(".env", style, "read") for style in ("rename", "backup", "unlink")],
    *[(".mcp.json", style, "write") for style in ("rename", "backup", "unlink")],
    (".git/config", "lock", "write")])
def test_the_host_saves_a_file_under_a_tight_loop(world, name, style, act):
    """The saves go on until the command has made enough tries beside them."""
    world.host("git init -q .").ok()
    world.files(".env .mcp.json open")
    names = [name, f"{name}.lock"] if style == "lock" else [name]
    names += [f"{name}~", f"{name}.tmp"] if act == "read" else []
    process = world.start("--allow-write=.", "--broker=yes", "--deny-read=.env", "--", PYTHON,
                          "-ISuc", textwrap.dedent(f"""
        import os
        def works(name):
            try:
                with open(name, "r" if "{act}" == "read" else "r+") as file:
                    return file.read() if "{act}" == "read" else True
            except OSError:
                return False
        print(bool(works("open")))
        hits = tries = 0
        while not os.path.exists("stop"):
            hits += sum(bool(works(name)) for name in {names})
            tries += os.path.exists("saving")
            if tries == 100:
                os.mkdir("enough")
        print(hits)"""))
    assert process.line() == "True"
    world.spawn(PYTHON, "-ISc", textwrap.dedent(f"""
        import os
        def write(name):
            with open(name, "w") as file:
                file.write("# The user's own.")
        write("saving")
        saves = 0
        while (saves := saves + 1) <= {ROUNDS} or not os.path.exists("enough"):
            {SAVES[style].format(name)}""")).finish(timeout=30 + ROUNDS / 50).ok()
    world.write("stop")
    result = process.finish()  # nsbox may explain why it refuses git's lock file.
    assert (result.code, result.out) == (0, "0\n")


@pytest.mark.only_as("user")
@pytest.mark.back_ends("broker", "landlock")
def test_the_broker_holds_nothing_that_the_command_has_closed(world):
    """A flock(2) ends with the last descriptor, whoever has that."""
    world.files(".env lock")
    world.run("--allow-write=.", "--deny-read=.env", "--", PYTHON, "-ISc", textwrap.dedent(f"""
        import fcntl
        for _ in range({10 * ROUNDS}):
            for mode in "rw":
                with open("lock", mode) as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)""")).ok()


PIPELINES = """
for i in $(seq $1); do
    echo $i | cat >> background 2> /dev/null &
    echo $i > last
    echo $i | cat >> foreground
done
wait
"""


def kernel_restarts_calls():
    """seccomp(2) looks at the null filter only if it knows RESTART_BEFORE_RECV (bit 6)."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall(calls.numbers("native")["seccomp"], 1, 1 << 3 | 1 << 6, None)
    return ctypes.get_errno() == errno.EFAULT


@pytest.mark.only_as("user")
@pytest.mark.parametrize("shell", ["dash", "busybox sh"])
def test_a_childs_exit_fails_no_redirection(world, shell):
    if shell != "dash" and not kernel_restarts_calls():
        pytest.skip("busybox does not retry after EINTR, which only Linux 7.4 can prevent")
    world.run("--allow-write=.", "--broker=yes", "--", *shell.split(), "-c", PIPELINES, "sh",
              ROUNDS, timeout=30 + ROUNDS / 10).ok()
    for name in "background", "foreground":
        assert sorted(map(int, world.read(name).split())) == list(range(1, ROUNDS + 1))
