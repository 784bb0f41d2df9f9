"""What only the back end with no namespaces has to do. Other modules run with it too."""

import os
import signal

import pytest

from inside import Inside, expect_inside
from kernel import is_dead, parent_of, without
from snippets import PRELUDE, answers
from world import PYTHON, only_landlock, wait_until

pytestmark = only_landlock

PROJECT = "--allow-write=."


# The choice of a back end.


def test_auto_takes_it_where_namespaces_are_refused_and_says_so_once(world):
    world.flags, refusing = [], without(world, "mount_setattr", "EPERM")
    result = world.sh("echo b > b", PROJECT, through=refusing)
    assert result.code == 0 and world.read("b") == "b\n"
    assert result.err.count("\n") == 1 and "namespaces = no" in result.err
    world.sh(":", "--namespaces=no", through=refusing).ok()
    world.sh(":", "--namespaces=yes", through=refusing).refused("mount calls", "namespaces = no")
    assert world.sh("echo $PPID").ok() == "1\n"


@pytest.mark.parametrize("call, cause", [("landlock_create_ruleset", "Landlock"),
                                         ("process_vm_readv", "process_vm_readv")])
def test_with_neither_it_names_both_causes(world, call, cause):
    world.sh(":", through=without(world, call)).refused("namespaces = no", cause)
    world.flags, both = [], without(world, call) + without(world, "mount_setattr", "EPERM")
    world.sh(":", through=both).refused("mount calls", cause)


def test_a_listener_that_is_taken_is_named(world):
    world.sh(":", through=[world.program("listening", "-lseccomp")]).refused("already listens")


@pytest.mark.parametrize("flag, name", [
    ("--broker=no", "broker = no"), ("--tmpfs=absent", "tmpfs = "), ("--tmpfs=~", "use home"),
    ("--limit-processes=9", "limit_processes"), ("--tmpfs-size=1M", "tmpfs_size"),
    ("--allow-nested-user-namespaces=yes", "allow_nested_user_namespaces"),
])
def test_a_rule_that_cannot_be_enforced_is_named(world, flag, name):
    world.sh(":", flag).refused(name)


# Files.

CHANGES = """
path = sys.argv[1]
fd = os.open(path, os.O_RDONLY)
for target in path, fd, f"/proc/self/fd/{fd}":
    print(outcome(os.chmod, target, 0o750), outcome(os.chown, target, -1, os.getgid()),
          outcome(os.utime, target, (1, 2)), outcome(os.utime, target),
          outcome(os.setxattr, target, "user.a", b"b"), outcome(os.removexattr, target, "user.a"))
flags = bytearray(8)
if outcome(fcntl.ioctl, fd, 0x80086601, flags) == "ok":
    print(outcome(fcntl.ioctl, fd, 0x40086602, flags))
"""


@pytest.mark.parametrize("path, expected", [
    ("file", "ok"), ("../outside/file", "EROFS"), ("../outside", "EROFS"), (".bashrc", "EROFS"),
    ("locked", "EROFS"), ("to-outside", "EROFS"),
])
def test_attributes_follow_the_rules(world, path, expected):
    world.files("file ../outside/file .bashrc locked")
    world.symlink("to-outside", "../outside/file")
    before = world.path(path).stat().st_ctime_ns
    out = world.run(PROJECT, "--deny-write=locked", PYTHON, "-ISc", PRELUDE + CHANGES, path).ok()
    assert set(out.split()) == {expected}
    assert (world.path(path).stat().st_ctime_ns == before) == (expected != "ok")


def test_no_path_does_not_mean_the_working_directory(world):
    assert answers(world, """
print(outcome(libc.fchmod, -100, 0o700), outcome(libc.fchownat, -100, None, -1, -1, 0x1000),
      outcome(libc.fchownat, -100, b"", -1, -1, 0x1000))""", PROJECT) == ["EBADF", "EFAULT", "ok"]


def test_tar_keeps_modes_and_times(world):
    world.host("""mkdir -p ../outside/d; cd ../outside/d; echo > f; chmod 741 f; ln -s f s
                  touch -hd @12345 f s .; tar cf ../d.tar .""").ok()
    script = "cd {}; tar xpf $HOME/../outside/d.tar; stat -c '%a %Y' f s"
    for place in ".", "$TMPDIR":
        assert world.sh(script.format(place), PROJECT).ok() == "741 12345\n777 12345\n"


@pytest.mark.parametrize("place", ["", "../outside/"])
def test_a_hidden_path_cannot_be_opened_listed_or_run(world, place):
    world.files(f"{place}secret/key {place}plain {place}open/file")
    world.host(f"""printf '#!/bin/sh\\n' > {place}program; chmod +x {place}program
                   cp {place}program {place}secret/true; cp /bin/true shown""").ok()
    flags = f"{PROJECT} --deny-read={place}secret --deny-read={place}program"
    expect_inside(world, flags, f"""
        read {place}secret/key       EACCES
        read {place}secret           EACCES
        list {place}secret           EACCES
        read {place}program          EACCES
        link {place}program mine     refused
        rename {place}secret mine    refused
        chmod {place}secret/key      EROFS
        read {place}plain            ok
        list {place}open             [file]""")
    assert "plain" in world.sh(f"ls {place}; ./shown", *flags.split()).ok()
    for program in "program", "secret/true":
        assert world.run(*flags.split(), f"./{place}{program}").code == 126
    world.sh("mkdir new; cp shown new; new/shown; cp shown $TMPDIR; $TMPDIR/shown",
             *flags.split()).ok()


@pytest.mark.parametrize("flags, env, expected", [
    ("--deny-read=~/.gitconfig", {}, "xdg"), ("--deny-read=~/.config", {}, "home"),
    ("--deny-read=~", {}, ""), ("--deny-read=absent", {}, "xdg home"),
    ("--tmpfs=~/.config", {}, "home"),
    ("--deny-read=~ --set-env=HOME=../outside", {}, "other"),
    ("--deny-read=~/.config --unset-env=XDG_*", {"XDG_CONFIG_HOME": "/absent"}, "home"),
    ("--deny-read=~/.config --unset-env=GIT_CONFIG_GLOBAL", {"GIT_CONFIG_GLOBAL": "/a"}, "home"),
])
def test_git_does_without_a_hidden_config(world, flags, env, expected):
    world.write("~/.gitconfig", "[a]\nb = home\n")
    world.write("~/.config/git/config", "[a]\nb = xdg\n")
    world.write("../outside/.gitconfig", "[a]\nb = other\n")
    script = "git init -q; git config --get-all a.b || :"
    assert world.sh(script, PROJECT, *flags.split(), env=env).ok().split() == expected.split()


# The kernel opens an interpreter by itself, so the broker never sees its name.
INTERPRET = """printf '#!%s\\n' "$PWD/{}" > $TMPDIR/script; chmod +x $TMPDIR/script
               $TMPDIR/script > /dev/null 2>&1 && echo 0 || echo $?"""


@pytest.mark.parametrize("rule, program", [
    ("--deny-read=../outside/a", "../outside/a/b/echo"), ("--tmpfs=../outside", "../outside/echo"),
    ("--tmpfs=../outside", "../outside/a/b/echo"),
    ("--tmpfs=../outside --allow-read=../outside/a --deny-read=../outside/a/b/echo",
     "../outside/a/b/echo"),
])
def test_a_hidden_program_is_no_interpreter(world, rule, program):
    world.host(f"mkdir -p ../outside/a/b; cp /bin/echo {program}").ok()
    script = INTERPRET.format(program) + "; cp /bin/echo new; ./new built; rm new"
    assert world.sh(script, PROJECT).ok() == "0\nbuilt\n"
    assert world.sh(script, PROJECT, *rule.split()).ok() == "126\nbuilt\n"


@pytest.mark.parametrize("rule", ["--deny-read=a", "--deny-read=a/b/echo", "--tmpfs=a"])
def test_a_hidden_program_in_a_writable_directory_stops_the_launch(world, rule):
    world.host("mkdir -p a/b; cp /bin/echo a/b").ok()
    script = INTERPRET.format("a/b/echo")
    world.sh(script, PROJECT, rule).refused(rule.partition("=")[0], "a/b/echo", "x bits")
    assert world.sh(script, PROJECT, "--deny-read=absent").ok() == "0\n"
    world.path("a/b/echo").chmod(0o644)
    assert world.sh(script, PROJECT, rule).ok() == "126\n"


@pytest.mark.only_as("user")
def test_a_hidden_directory_that_can_only_be_searched_may_hold_a_program(world):
    world.host("mkdir -p a/b; cp /bin/echo a/b; chmod 100 a/b").ok()
    world.sh(":", PROJECT, "--deny-read=a").refused("a/b")
    world.path("a/b").chmod(0)
    world.sh(":", PROJECT, "--deny-read=a").ok()


@pytest.mark.parametrize("setup, code", [
    ("touch old", 0), ("cp /bin/true old", 126), ("touch $(seq 500)", 126),
])
def test_programs_run_under_tmpfs_unless_it_may_hide_one(world, setup, code):
    world.host(f"cd ../outside; {setup}").ok()
    script = "cp /bin/true ../outside/new && cmp /bin/true ../outside/new && ../outside/new"
    assert world.sh(script, "--tmpfs=../outside").code == code


def test_a_file_that_replaces_a_hidden_symlink_is_hidden_too(world):
    world.symlink("../outside/link", world.write("../outside/elsewhere/key"))
    world.files("../outside/plain")
    inside = Inside(world, "--deny-read=../outside/link")
    world.path("../outside/link").unlink()
    world.files("../outside/link")
    inside.expect("""
        read ../outside/link    EACCES
        read ../outside/plain   ok""")


def test_an_absent_hidden_path_leaves_its_directory_open_to_grep(world):
    world.files("../outside/file")
    assert world.sh("grep -rl file ../outside", "--deny-read=../outside/absent").ok()


def test_the_working_directory_opens_above_a_hidden_one(world):
    world.files("secret/key")
    assert answers(world, 'print(outcome(os.open, ".", 0), outcome(os.open, "secret", 0))',
                   "--deny-read=secret") == ["ok", "EACCES"]


def test_nothing_moves_between_tmpdir_and_a_writable_tree(world):
    assert answers(world, """
new = os.environ["TMPDIR"] + "/new"
for name in new, "file":
    open(name, "w").close()
print(outcome(os.rename, new, "a"), outcome(os.link, new, "a"), outcome(os.link, "file", new + "2"),
      outcome(os.rename, new, new + "2"))""", PROJECT) == ["EXDEV", "EXDEV", "EXDEV", "ok"]


def test_only_the_usual_devices_open(world):
    master, slave = os.openpty()
    os.fchown(slave, world.uid, -1)
    assert answers(world, f"""
for path in "/dev/null", "/dev/urandom", "{os.ttyname(slave)}":
    print(*(outcome(os.open, path, mode) for mode in (os.O_RDONLY, os.O_RDWR)))
print(outcome(os.open, "{os.ttyname(slave)}", 3), outcome(os.chmod, "/dev/null", 0o666))
master, slave = os.openpty()
print(outcome(os.open, os.ttyname(slave), os.O_RDWR), outcome(os.fchmod, slave, 0o600))
""") == ["ok"] * 4 + ["EACCES"] * 3 + ["EROFS", "ok", "ok"]
    os.close(master)
    os.close(slave)


def test_tmpdir_is_closed_to_other_runs_and_is_removed(world):
    first = world.start("-c", """cd $TMPDIR; echo > file; ln -s $HOME link; mkdir -m 0 shut
                                 mkdir -p $(seq -s / 200); echo $TMPDIR; read x""")
    directory = first.line()
    world.files("~/kept")
    expect_inside(world, "", f"""
        read {directory}/file    EACCES
        create {directory}/new   refused
        list {directory}/..      EACCES""")
    first.finish("\n").ok()
    assert not os.path.exists(directory) and world.read("~/kept")


def test_shared_memory_works_and_a_neighbours_stays_closed(world):
    theirs, own = (f"/dev/shm/{world.top.name}-{name}" for name in ("theirs", "own"))
    world.cleanups.callback(world.write(theirs, "secret").unlink)
    assert answers(world, f"""
import multiprocessing
multiprocessing.Lock()
for name, flags in ({own[8:]!r}, os.O_CREAT), ({theirs[8:]!r}, 0):
    print(*(outcome(libc.shm_open, name.encode(), mode, 0o600) for mode in (2 | flags, 0)))
print(outcome(os.unlink, {theirs!r}), outcome(open, {theirs!r}))
""") == ["ok", "ok"] + ["EACCES"] * 4
    assert not os.path.exists(own)


@pytest.mark.only_as("user")
def test_the_limit_on_mounts_does_not_apply(world):
    world.host("seq 4000 | xargs mkdir").ok()
    world.run("--allow-write=*", "--chdir=/", "touch", world.path("4000/new")).ok()
    assert world.path("4000/new").exists()


def test_under_tmpfs_the_old_stays_closed_and_the_new_goes(world):
    world.files("../outside/old ../outside/directory/old file")
    before = world.snapshot()
    inside = Inside(world, PROJECT, "--tmpfs=../outside")
    world.files("../outside/later")
    inside.expect("""
        read ../outside/old                      EACCES
        read ../outside/later                    EACCES
        list ../outside                          EACCES
        write ../outside/directory/old           EACCES
        create ../outside/directory/new          EACCES
        unlink ../outside/old                    EACCES
        chmod ../outside/old                     EACCES
        mkdir ../outside/.git                    EACCES
        rename file ../outside/file              EXDEV
        mkdir ../outside/new                     ok
        create ../outside/new/a                  ok
        rename ../outside/new/a ../outside/old   EACCES
        rename ../outside/new ../outside/moved   ok
        link ../outside/moved/a ../outside/b     ok
        read ../outside/b                        ok
        list ../outside/moved                    [a]""")
    inside.leave()
    world.path("../outside/later").unlink()
    assert world.snapshot() == before


def test_under_tmpfs_a_file_stays_closed_when_the_host_removes_it(world):
    old = world.write("../outside/old")
    process = world.start("--tmpfs=../outside", PYTHON, "-ISuc", PRELUDE + """
fds = os.open("../outside/old", os.O_PATH), os.open("../outside", os.O_TMPFILE | os.O_RDWR)
input("up\\n")
print(*(outcome(open, f"/proc/self/fd/{fd}") for fd in fds))""")
    assert process.line() == "up"
    old.unlink()
    assert process.finish("\n").ok() == "EACCES ok\n"


def test_a_private_home_is_removed(world):
    world.files("~/secret ~/shown")
    script = f"cat ~/shown; echo; echo > ~/made; echo ~; ! cat {world.home}/secret 2>&-"
    shown, home = world.sh(script, "--home=private", "--allow-read=~/shown").ok().split()
    assert shown == "~/shown" and not os.path.exists(home)


@pytest.mark.only_as("root")
@pytest.mark.back_ends("broker", "landlock")
def test_root_is_told_why_another_users_checkout_is_closed(world):
    os.chown(world.project, 4243, 4243)
    assert "uid 4243" in world.sh("echo > new", PROJECT, "--violations").err
    assert "uid 4243" in world.run(PROJECT, "--explain=new").ok()


# Processes.

ON_PROCESS = """
import subprocess
child = subprocess.Popen(["sleep", "60"])
for pid in child.pid, int(sys.argv[1]), os.getppid():
    print({outcome(*call) == "ok" for call in [
        (os.kill, pid, 0), (libc.tgkill, pid, pid, 0), (os.setpriority, os.PRIO_PROCESS, pid, 19),
        (resource.prlimit, pid, resource.RLIMIT_CORE, (0, 0)),
        (os.sched_setaffinity, pid, os.sched_getaffinity(0)),
        (open, f"/proc/{pid}/environ"), (open, f"/proc/{pid}/mem"),
        (libc.ptrace, 0x4206, pid, 0, 0),
    ]})
child.kill(), child.wait()
print(outcome(os.setpriority, os.PRIO_PGRP, 0, 19), outcome(open, "/proc/self/comm", "w"),
      outcome(open, f"/proc/{sys.argv[1]}/oom_score_adj", "w") != "ok")
"""


@pytest.mark.parametrize("flags", [[], [PROJECT, "--deny-read=secret"]])
def test_only_its_own_processes_can_be_reached(world, flags):
    world.files("secret")
    neighbour = world.spawn("sleep", "60")
    assert world.run(*flags, PYTHON, "-ISc", PRELUDE + ON_PROCESS, neighbour.pid).ok().split() == [
        "{True}", "{False}", "{False}", "EPERM", "ok", "True"]


def test_system_v_ipc_is_its_own(world):
    through = ["unshare", "--ipc"] + ([] if world.is_root else ["--map-current-user"])
    code = PRELUDE + """
theirs, own = int(sys.argv[1]), libc.msgget(77, 0o1600)
print(outcome(libc.msgsnd, theirs, b"a" * 9, 1, 0), outcome(libc.msgctl, theirs, 0, 0),
      outcome(libc.msgsnd, own, b"a" * 9, 1, 0), own == libc.msgget(77, 0) != theirs)
segment = libc.shmget(0, 4096, 0o1600)
print(outcome(libc.shmat, segment, 0, 0), outcome(libc.shmctl, segment, 0, 0),
      outcome(libc.semget, 77, 1, 0o1600), outcome(libc.mq_open, b"/q", 0o102, 0o600, 0))"""
    assert world.host(f"""
        id=$({PYTHON} -c 'import ctypes; print(ctypes.CDLL(None).msgget(77, 0o1600))')
        nsbox {PYTHON} -ISc "$CODE" $id; ipcs | grep -c ^0x
    """, through=through, env={"CODE": code}).ok().split() == [
        "EINVAL", "EINVAL", "ok", "True", "ok", "ok", "ok", "ENOSYS", "1"]


def test_it_holds_no_capability(world):
    assert world.sh("grep '^Cap[IPEA]' /proc/self/status | cut -f2 | uniq").ok() == "0" * 16 + "\n"


def test_a_call_that_is_not_on_the_list_seems_absent(world):
    listmount, setxattrat, future = 458, 463, 500
    assert answers(world, f"""
print(*(outcome(libc.syscall, n, -1, 0, 0, 0, 0, 0) for n in ({listmount}, {setxattrat}, {future})))
""") == ["ENOSYS"] * 3


def test_a_process_that_asks_not_to_be_dumpable_can_still_write(world):
    assert answers(world, 'print(outcome(libc.prctl, 4, 0, 0, 0, 0), outcome(open, "a", "w"))',
                   PROJECT) == ["ok", "ok"]


@pytest.mark.parametrize("victim", ["command", "init", "broker", "supervisor"])
def test_everything_ends_when_any_one_process_is_killed(world, victim):
    neighbour = world.spawn("sleep", "60")
    process = world.start("-c", "(setsid sleep 60 & echo $!); echo $$; echo $TMPDIR; read x")
    daemon, command, directory = int(process.line()), int(process.line()), process.line()
    init = parent_of(command)
    pids = dict(command=command, init=init, broker=parent_of(init), supervisor=process.pid)
    os.kill(pids[victim], signal.SIGKILL)
    assert process.wait() != 0
    wait_until(lambda: all(map(is_dead, [daemon, *pids.values()])), "all have ended")
    assert neighbour.poll() is None and not os.path.exists(directory)


def test_the_timeout_reaches_every_process(world):
    """The time is long enough for a busy machine to start the daemon."""
    script = "setsid sh -c 'trap \"echo told; exit\" TERM; while :; do sleep .05; done' 2>&- &"
    result = world.run("--timeout=4", "-c", f"{script} trap '' TERM; wait")
    assert (result.code, result.out) == (124, "told\n")
