"""What takes a partner outside. Each case runs under bubblewrap too, which vouches for it."""

import fcntl
import json
import os
import re
import select
import signal
import struct
from pathlib import Path

import pytest

from bubblewrap import compare, linked_bwrap, real_bwrap
from kernel import children_of, state_of, tree_of, without
from terminal import Terminal
from world import read_line, wait_until

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
HOST = ("--dev-bind", "/", "/")


@pytest.fixture(params=["bubblewrap", "nsbox"])
def bwrap(request, world):
    return real_bwrap() if request.param == "bubblewrap" else linked_bwrap(world)


class Pipe:
    """`given` is for the sandbox, and is closed here once that has started."""

    def __init__(self, world, sandbox_writes):
        ends = os.pipe()
        self.given, self.kept = reversed(ends) if sandbox_writes else ends
        world.cleanups.callback(os.close, self.kept)

    def has_ended(self):
        return bool(select.select([self.kept], [], [], 0)[0]) and not os.read(self.kept, 1)

    def read_to_end(self):
        return "".join(iter(lambda: read_line(self.kept), ""))


def start(world, *words, **options):
    pipes = [word for word in words if isinstance(word, Pipe)]
    given = [word.given if isinstance(word, Pipe) else word for word in words]
    process = world.spawn(*given, pass_fds=[pipe.given for pipe in pipes], **options)
    for pipe in pipes:
        os.close(pipe.given)
    return process


def test_exit_codes(world, bwrap):
    for flags in (), ("--unshare-pid",), ("--sync-fd", 0):
        for script, code in ("exit 125", 125), ("kill -TERM $$", 143):
            status = Pipe(world, sandbox_writes=True)
            words = *HOST, *flags, "--json-status-fd", status, "sh", "-c", script
            assert start(world, bwrap, *words).finish().code == code
            assert "child-pid" in json.loads(read_line(status.kept))
            assert json.loads(status.read_to_end()) == {"exit-code": code}


def test_block_fd_holds_the_command_back(world, bwrap):
    info, block = Pipe(world, sandbox_writes=True), Pipe(world, sandbox_writes=False)
    process = start(world, bwrap, *HOST, "--info-fd", info, "--block-fd", block,
                    "sh", "-c", "echo $$; cat late")
    pid = json.loads(info.read_to_end())["child-pid"]
    wait_until(lambda: "pipe" in Path(f"/proc/{pid}/wchan").read_text(), "the sandbox waits")
    world.write("late", "in time")
    os.write(block.kept, b"go")
    assert process.finish().ok() == f"{pid}\nin time"


def test_the_caller_writes_the_id_maps(world, bwrap):
    info, block = Pipe(world, sandbox_writes=True), Pipe(world, sandbox_writes=False)
    process = start(world, bwrap, *HOST, "--unshare-user", "--info-fd", info,
                    "--userns-block-fd", block, "sh", "-c", "id -u; id -g")
    directory = Path(f"/proc/{json.loads(info.read_to_end())['child-pid']}")
    (directory / "setgroups").write_text("deny")
    (directory / "uid_map").write_text(f"77 {world.uid} 1")
    (directory / "gid_map").write_text(f"88 {world.gid} 1")
    os.write(block.kept, b"go")
    assert process.finish().ok() == "77\n88\n"


def is_locked(path):
    with open(path, "a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_lock_and_sync_fd_last_as_long_as_the_sandbox(world, bwrap):
    lock, sync = world.write("lock"), Pipe(world, sandbox_writes=True)
    process = start(world, bwrap, *HOST, "--unshare-pid", "--lock-file", lock, "--sync-fd", sync,
                    "sh", "-c", "exec 3<&0; (read line <&3; echo outlived) & exit 3")
    assert process.wait() == 3
    wait_until(lambda: is_locked(lock), "the lock is held")
    assert not sync.has_ended()
    process.tell()
    assert process.line() == "outlived"
    wait_until(lambda: sync.has_ended() and not is_locked(lock), "both are let go")


@pytest.mark.parametrize("flags", [(), ("--unshare-pid",), ("--unshare-pid", "--as-pid-1")])
def test_the_command_dies_with_the_caller_only_if_asked(world, bwrap, flags):
    script = "echo started; read line; echo survived"
    process = world.spawn(bwrap, *HOST, *flags, "sh", "-c", script)
    assert process.line() == "started"
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    process.tell()
    assert process.line() == "survived"

    caller = world.spawn("sh", "-c", '"$@"; exit', "sh", bwrap, *HOST, *flags, "--die-with-parent",
                         "sh", "-c", script)
    assert caller.line() == "started"
    # bubblewrap's init ties itself to its parent only after the command has started.
    wait_until(lambda: set(map(state_of, tree_of(caller.pid))) == {"S"}, "every process waits")
    caller.kill()
    assert caller.line() == ""


def test_joining_namespaces(world):
    """The external echo uses up pid 2, which only the first of two runs could get."""
    holder = world.spawn("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "unshare",
                         "--map-user=9", "--map-group=9", "sh", "-c", "/bin/echo ready; read line")
    assert holder.line() == "ready"
    inner = children_of(holder.pid)[0]
    paths = {"outer": f"/proc/{holder.pid}/ns/user", "inner": f"/proc/{inner}/ns/user",
             "pids": f"/proc/{inner}/ns/pid"}
    for text in ("--userns {outer}", "--userns {outer} --uid 0 --gid 0 --dev /dev",
                 "--userns {outer} --userns2 {inner} --cap-drop ALL",
                 "--userns {outer} --pidns {pids} --proc /proc --json-status-fd {status}",
                 "--userns {outer} --pidns {pids} --unshare-pid --info-fd {info}"):
        assert compare(world, text, paths=paths)["code"] == 7
    assert compare(world, "--userns {outer} --uid 5", paths=paths)["code"] == 1


def test_the_terminal_becomes_the_console(world, bwrap):
    command = "sh", "-c", "echo on-console >/dev/console; echo on-tty >/dev/tty || echo no-tty"
    for flags, outcome in ((), "on-tty"), (("--new-session",), "no-tty"):
        terminal = Terminal(world, bwrap, *HOST, "--dev", "/dev", *flags, *command)
        assert "on-console" in terminal.expect(outcome)


def refusing(*calls):
    """BPF under which these system calls fail with EPERM."""
    program = [(0x20, 0, 0, 0)]
    for call in calls:
        program += [(0x15, 0, 1, call), (0x06, 0, 0, 0x50001)]
    return b"".join(struct.pack("HBBI", *line) for line in [*program, (0x06, 0, 0, 0x7FFF0000)])


def test_filters_stack_and_bind_only_the_command(world, bwrap):
    """A filter that refuses what a launcher might use must not get in the launcher's way."""
    numbers = {"x86_64": (63, 317, 46, 47, 7), "aarch64": (160, 277, 211, 212, 73)}
    uname, *others = numbers[os.uname().machine]  # then seccomp, sendmsg, recvmsg and poll
    world.write("first", refusing(*others))
    world.write("second", refusing(uname))
    command = f"{bwrap} --ro-bind / / --unshare-pid --add-seccomp-fd 5"
    assert world.host(f"{command} uname 5<first").ok() == "Linux\n"
    world.host(f"{command} --add-seccomp-fd 6 uname 5<first 6<second").fails("not permitted")
    world.host(f"{command} /absent 5<first").fails("bwrap: execvp /absent: No such file")


def test_no_mount_point_is_made_through_a_link_out_of_the_new_root(world, bwrap):
    climb = "../" * len(world.project.parts)
    for index, target in enumerate((world.outside, climb + str(world.outside),
                                    f"/oldroot{world.outside}", f"/proc/self/root{world.outside}")):
        world.symlink(f"tree/link{index}", target)
        for option in ("--dir",), ("--tmpfs",), ("--symlink", "x"), ("--file", 0):
            result = world.spawn(bwrap, "--proc", "/proc", "--bind", "tree", "/tree", *option,
                                 f"/tree/link{index}/new", "/absent").finish()
            result.fails("Can't mkdir parents")
    assert not list(world.outside.iterdir())
    world.spawn(bwrap, *HOST, "--dir", world.path("tree/link0/new"), "true").finish().ok()
    assert (world.outside / "new").is_dir()


@pytest.mark.only_as("user")
def test_refusals_by_the_kernel_have_the_wording_that_scripts_match(world, bwrap):
    """The outer sandbox leaves out the host's other mounts, which may include a second /proc."""
    shown = "/usr", "/bin", "/lib", "/lib64", "/proc", world.top, world.tools
    root = ["--dir", "/tmp", *(word for path in shown for word in ("--bind-try", path, path))]

    def inner(*outer, flags=()):
        return world.spawn(bwrap, *root, *outer, bwrap, *HOST, *flags, "true").finish()

    inner().ok()
    inner("--unshare-user", "--disable-userns").fails("bwrap: Creating new namespace failed: nest")
    inner("--ro-bind", "/proc", "/proc").fails("bwrap: setting up uid map: Read-only file system")
    fresh_proc = "--unshare-pid", "--proc", "/proc"
    inner("--ro-bind", "/dev/null", "/proc/uptime", flags=fresh_proc).fails(
        "bwrap: Can't mount proc on /proc: Operation not permitted")
    through = without(world, "clone3") + without(world, "clone", "EPERM")
    world.spawn(bwrap, *HOST, "true", through=through).finish().fails(
        "bwrap: No permissions to create a new namespace")


# Where nsbox differs on purpose.


def test_the_flag_does_what_the_link_does(world):
    assert world.run("--bwrap", *HOST, "--setenv", "A", "b", "printenv", "A").ok() == "b\n"


def test_a_lock_or_a_wait_that_fails_runs_nothing(world):
    assert world.run("--bwrap", *HOST, "echo", "ran").ok() == "ran\n"
    for flags in ("--lock-file", "/absent"), ("--block-fd", 99):
        result = world.run("--bwrap", *HOST, *flags, "echo", "ran")
        assert (result.code, result.out) == (1, "") and result.err.startswith("bwrap: ")


def test_a_descriptor_that_is_not_open_never_names_one_of_nsboxs_own(world):
    for fd in range(3, 12):
        world.run("--bwrap", "--file", fd, "/file", "true").fails("Bad file descriptor")


def test_a_capability_is_dropped_even_after_one_that_cannot_be_added(world):
    limited = ["setpriv", "--bounding-set=-sys_time"] if world.is_root else []
    status = world.run("--bwrap", *HOST, "--cap-add", "ALL", "--cap-drop", "cap_chown",
                       "grep", "CapEff", "/proc/self/status", through=limited).ok()
    assert int(status.split()[1], 16) & 0b11 == 0b10


def test_a_capability_number_that_could_be_octal_is_refused(world):
    assert world.run("--bwrap", *HOST, "--cap-drop", "10", "echo", "ran").ok() == "ran\n"
    world.run("--bwrap", *HOST, "--cap-drop", "010", "true").fails("unknown cap: 010")


def test_without_pivot_root(world):
    world.files("hidden")
    result = world.run("--bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", world.project,
                       "ls", "-A", f"/../..{world.project}",
                       through=without(world, "pivot_root", "EINVAL"))
    assert result.ok() == ""


@pytest.mark.skipif(KERNEL < (6, 8), reason="so many layers need Linux 6.8")
def test_many_layers(world):
    world.files(" ".join(f"layer{index}/file{index}" for index in range(120)))
    layers = [word for index in range(120) for word in ("--overlay-src", f"layer{index}")]
    listing = world.run("--bwrap", *HOST, *layers, "--ro-overlay", world.outside,
                        "ls", world.outside).ok()
    assert len(listing.split()) == 120


@pytest.mark.parametrize("name", ["user", "net"])
def test_a_namespace_can_be_bound_through_its_magic_link(world, bwrap, name):
    """`flatpak enter` finds the sandbox's first user namespace by such a bind."""
    link, file = f"/proc/self/ns/{name}", world.write("file")
    result = world.spawn(bwrap, "--unshare-user", "--unshare-net", *HOST, "--ro-bind-try", link,
                         file, "stat", "-Lc%i", file, link).finish()
    bound, own = result.ok().split()
    assert bound == own != str(os.stat(link).st_ino)


def test_a_magic_link_to_a_pipe_is_refused_and_not_skipped(world, bwrap):
    pipe, file = Pipe(world, sandbox_writes=False), world.write("file")
    words = *HOST, "--ro-bind-try", "/proc/self/fd/0", file, "echo", "ran"
    with open(file) as stream:
        assert world.spawn(bwrap, *words, stdin=stream).finish().ok() == "ran\n"
    result = world.spawn(bwrap, *words, stdin=pipe.given).finish()
    os.close(pipe.given)
    assert (result.code, result.out) == (1, "") and "Can't bind mount" in result.err


def test_the_usage_line_names_the_program_as_it_was_called(world, bwrap):
    assert world.spawn(bwrap, "--help").finish().ok().startswith(f"usage: {bwrap} [")
    assert world.spawn(bwrap).finish().err.startswith(f"usage: {bwrap} [")
    assert "nsbox --bwrap [" in world.run("--bwrap", "--help").ok().splitlines()[0]
