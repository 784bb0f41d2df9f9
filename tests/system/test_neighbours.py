"""With no namespaces, what neighbours have in the places that they share with the command."""

import os
import signal
import socket
import time

import pytest

from kernel import WITH_ABI_2, children_of, is_dead, needs_abi_9, parent_of, paused
from snippets import PRELUDE, answers
from terminal import Terminal
from world import PYTHON, only_landlock, wait_until

pytestmark = only_landlock

TMPFS = "--tmpfs=../outside"


# tmpfs directories.

def beside_a_neighbour(world, setup, step):
    """Repeats `step` inside while the host makes and removes a file. Returns how often the host's
    file was not intact, and what the command printed."""
    process = world.start(TMPFS, PYTHON, "-ISuc", PRELUDE + f"""
import select
os.chdir("../outside")
{setup}
print("up")
while not select.select([0], [], [], 0)[0]:
    {step}
""")
    assert process.line() == "up"
    theirs, harmed = world.path("../outside/theirs"), 0
    for _ in range(500):
        try:
            file = open(theirs, "x")
        except FileExistsError:
            continue
        with file:
            os.fchown(file.fileno(), world.uid, -1)
            time.sleep(0.0001)
            own = os.readlink(f"/proc/self/fd/{file.fileno()}") == str(theirs.resolve())
        harmed += not own
        if own:
            theirs.unlink(missing_ok=True)
        time.sleep(0.0001)
    return harmed, process.finish("\n").ok()


@pytest.mark.parametrize("step", [
    'outcome(os.unlink, "theirs")',
    'outcome(os.rename, "theirs", "mine")',
    'outcome(os.rename, "mine", "theirs"), outcome(os.rename, "theirs", "mine")',
], ids=["unlink", "take", "replace"])
def test_a_name_that_a_neighbour_is_just_making_is_left_alone(world, step):
    assert beside_a_neighbour(world, 'open("mine", "w").close()', step) == (0, "")


def test_a_name_that_the_command_has_just_given_up_is_left_alone(world):
    setup = """import atexit
if os.fork():
    atexit.register(os.wait)
else:
    sys.stdout = None"""
    step = 'outcome(os.mknod, "theirs"), outcome(os.unlink, "theirs")'
    assert beside_a_neighbour(world, setup, step) == (0, "")


def test_a_neighbours_file_stays_closed_if_it_gets_the_inode_of_a_removed_one(world):
    step = """open("mine", "w").close(), os.unlink("mine")
    if outcome(open, "theirs") == "ok": print("opened")"""
    assert beside_a_neighbour(world, "", step) == (0, "")


def test_two_processes_can_make_the_same_entry_at_once(world):
    assert answers(world, """
child = os.fork()
results = {outcome(open, f"../outside/{n}", "a") for n in range(1000)}
if child:
    os.wait()
print(*results)""", TMPFS) == ["ok", "ok"]


def test_an_entry_that_was_exchanged_is_removed_too(world):
    assert answers(world, """
os.chdir("../outside")
os.mkdir("a"), os.makedirs("b/c")
print(outcome(libc.renameat2, -100, b"a", -100, b"b/c", 2), outcome(os.listdir, "a"))
os.mkdir("b/d")
print(outcome(libc.renameat2, -100, b"b/d", -100, b"a", 2), outcome(os.listdir, "a"))
""", TMPFS) == ["ok"] * 4
    assert not os.listdir(world.path("../outside"))


def test_a_file_that_lost_one_name_is_not_adopted_with_its_directory(world):
    old = world.write("../outside/directory/old")
    os.link(old, world.path("../outside/kept"))
    process = world.start(TMPFS, PYTHON, "-ISuc", PRELUDE + """
os.chdir("../outside")
old = f"/proc/self/fd/{os.open('directory/old', os.O_PATH)}"
input("up\\n")
os.mkdir("directory")
new = f"/proc/self/fd/{os.open('directory', os.O_TMPFILE | os.O_RDWR)}"
for path in old, new:
    print(outcome(libc.linkat, -100, path.encode(), -100, b"link", 0x400), outcome(open, path))""")
    assert process.line() == "up"
    old.unlink()
    old.parent.rmdir()
    assert process.finish("\n").ok() == "EACCES EACCES\nok ok\n"


@pytest.mark.parametrize("flags, expected", [
    ([], "ok"), ([TMPFS], "EACCES"), ([TMPFS, "--allow-read=../outside/theirs"], "ok"),
])
def test_a_neighbours_socket_under_tmpfs_stays_closed(world, flags, expected):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(world.path("../outside/theirs")))
        server.listen()
        world.own(world.path("../outside/theirs"))
        assert answers(world, """
from socket import socket, AF_UNIX
own, place = socket(AF_UNIX), "../outside" if os.environ.get("OWN") else os.environ["TMPDIR"]
own.bind(place + "/own"), own.listen()
for path in place + "/own", "../outside/theirs":
    print(outcome(socket(AF_UNIX).connect, path))
""", "--unix-sockets=all", *flags, env={"OWN": "1" * bool(flags)}) == ["ok", expected]


# Hidden sockets.

SEND = """
from socket import *
def by_pair(path):
    socketpair(type=SOCK_DGRAM)[0].sendto(b"x", path)
for place in "../outside/open", "../outside/a/b", "a/b":
    print(outcome(socket(AF_UNIX).connect, place + "/stream"),
          outcome(lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", place + "/datagram")),
          outcome(by_pair, place + "/datagram"))
"""
HIDE = "--deny-read=../outside/a", "--deny-read=a"


@pytest.fixture
def servers(world):
    for place in "../outside/open", "../outside/a/b", "a/b":
        world.files(f"{place}/file")
        for name, kind in ("stream", socket.SOCK_STREAM), ("datagram", socket.SOCK_DGRAM):
            server = world.cleanups.enter_context(socket.socket(socket.AF_UNIX, kind))
            server.bind(str(world.path(f"{place}/{name}")))
            world.own(world.path(f"{place}/{name}"))
            if kind == socket.SOCK_STREAM:
                server.listen()


@needs_abi_9
@pytest.mark.parametrize("sockets", [
    "--unix-sockets=all", "--unix-sockets=all --mode=host",
    "--unix-sockets=private --allow-unix-sockets=../outside --allow-unix-sockets=.",
])
@pytest.mark.parametrize("rules", [
    HIDE, ["--tmpfs=../outside/a", "--tmpfs=a"],
    ["--deny-read=../outside/a/b/*m", "--deny-read=a/b/*m"],
], ids=["directory", "tmpfs", "socket"])
def test_a_hidden_socket_cannot_be_reached(world, servers, sockets, rules):
    flags = "--allow-write=.", *sockets.split()
    assert answers(world, SEND, *flags) == ["ok"] * 9
    assert answers(world, SEND + """
own = socket(AF_UNIX, SOCK_DGRAM)
own.bind("own")
print(outcome(own.sendto, b"x", "own"))""", *flags, *rules) == ["ok"] * 3 + ["EACCES"] * 6 + ["ok"]


def test_an_older_kernel_allows_no_datagram_beside_a_hidden_socket(world, servers):
    flags, old = ("--allow-write=.", "--unix-sockets=all"), {"through": WITH_ABI_2}
    assert answers(world, SEND, *flags, "--mode=host", "--deny-read=a/b/file", **old) == ["ok"] * 9
    assert answers(world, SEND, *flags, *HIDE, **old) == [
        "ok", "EPERM", "EPERM"] + ["EACCES", "EPERM", "EPERM"] * 2
    world.sh(":", *flags, *HIDE, "--mode=host", **old).refused("deny-read", "unix_sockets = all")


# Process groups. The terminal signals a whole group, and Landlock does not check those signals.

def test_the_command_can_join_only_its_own_process_groups(world):
    code = PRELUDE + """
import subprocess
first, leader = os.getpgrp(), subprocess.Popen(["sleep", "60"], process_group=0)
member = subprocess.Popen(["sleep", "60"], process_group=leader.pid)
leader.kill(), leader.wait()
print(*(outcome(os.setpgid, 0, group) for group in (int(sys.argv[1]), leader.pid, 0, first)))
member.kill(), member.wait()"""
    caller = """
import subprocess, sys
neighbour = subprocess.Popen(["sleep", "60"], process_group=0)
subprocess.run([*sys.argv[1:], str(neighbour.pid)])
neighbour.kill()"""
    out = world.run(PYTHON, "-ISc", code, through=[PYTHON, "-ISc", caller]).ok()
    assert out == "EPERM ok ok ok\n"


# This plays a shell with two jobs. It starts the command, and gives the terminal to one of them.
TWO_JOBS = """
import os, signal, subprocess, sys
neighbour = subprocess.Popen(["sleep", "60"], process_group=0)
command = os.fork()
if not command:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(0, os.getpid() if sys.argv[1] == "command" else neighbour.pid)
    os.execvp(sys.argv[2], [*sys.argv[2:], str(neighbour.pid)])
os.waitpid(command, 0)
print(os.tcgetpgrp(0) == neighbour.pid, "end")"""


@pytest.mark.parametrize("foreground, expected", [
    ("command", "EPERM ok ok ENOTTY False"), ("neighbour", "EPERM EPERM EPERM ENOTTY True"),
])
def test_the_terminal_passes_only_between_its_own_groups(world, foreground, expected):
    shell = PYTHON, "-ISc", TWO_JOBS, foreground
    terminal = Terminal(world, *shell, "nsbox", PYTHON, "-ISc", PRELUDE + """
import subprocess
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
job = subprocess.Popen(["sleep", "60"], process_group=0)
print(outcome(os.tcsetpgrp, 0, int(sys.argv[1])), outcome(os.tcsetpgrp, 0, job.pid))
job.kill(), job.wait()
for path in "/dev/tty", "/dev/null":
    print(outcome(os.tcsetpgrp, os.open(path, os.O_RDWR), os.getpgrp()))""")
    assert terminal.expect("end").split() == expected.split()


def test_a_background_job_that_asks_for_the_terminal_is_stopped_until_it_has_it(world):
    terminal = Terminal(world, "nsbox", PYTHON, "-ISuc", PRELUDE + """
job = os.fork()
if not job:
    os.setpgid(0, 0)
    sys.exit(print(outcome(os.tcsetpgrp, 0, os.getpgrp()), "end"))
print(os.WSTOPSIG(os.waitpid(job, os.WUNTRACED)[1]) == signal.SIGTTOU)
os.tcsetpgrp(0, job)
os.kill(job, signal.SIGCONT)
os.wait()""")
    assert terminal.expect("end").split() == ["True", "ok"]


def test_a_segment_of_an_earlier_process_with_the_brokers_pid_stays_closed(world):
    through = ["unshare", "--ipc", "--pid", "--fork", "--mount-proc"]
    through += [] if world.is_root else ["--map-root-user"]
    code = PRELUDE + "print({outcome(libc.shmat, id, 0, 0) for id in range(20)})"
    assert world.host(f"""
        echo 99 > /proc/sys/kernel/ns_last_pid
        for i in $(seq 20); do ipcmk -M 4096 > /dev/null; done
        echo 99 > /proc/sys/kernel/ns_last_pid
        nsbox {PYTHON} -ISc "$CODE"
    """, through=through, env={"CODE": code}).ok() == "{'EINVAL'}\n"


# The end of the run.

def test_init_outlives_the_broker_and_the_monitor_to_kill_the_rest(world):
    process = world.start("-c", "(setsid sleep 60 & echo $!); echo $$; read x")
    daemon, init = int(process.line()), parent_of(int(process.line()))
    helpers = children_of(process.pid)
    with paused(process.pid):
        os.kill(parent_of(init), signal.SIGKILL)
        wait_until(lambda: all(map(is_dead, helpers)), "the broker and the monitor have ended")
    assert process.wait() != 0 and is_dead(daemon)


def test_a_process_that_hidepid_hides_is_killed_too(world):
    through = ["unshare", "--pid", "--kill-child", "--mount"]
    through += [] if world.is_root else ["--map-root-user"]
    result = world.host("""
        mount -t proc -o hidepid=2,gid=4243 proc /proc
        cp /bin/sleep .; chmod 111 sleep
        nsbox -c './sleep 600 & while [ -e /proc/$! ]; do sleep .01; done'
    """, through=through)
    assert result.code == 0 and "left 1 process" in result.err
