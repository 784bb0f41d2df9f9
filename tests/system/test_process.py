"""Arguments, exit status, identity, descriptors, environment, limits and lifetime."""

import os
import resource
import signal

import pytest

from kernel import processes_in, without
from world import PYTHON, wait_until


def fields(text):
    return dict(line.split(":\t", 1) for line in text.splitlines() if ":\t" in line)


def test_arguments_arrive_byte_for_byte(world):
    words = ["", " ", "a b", "$HOME", "*", "--", "--plan", "-c", "'\"\\", "\n", "\udcff", "é"]
    assert world.run("printf", "%s|", *words).ok() == "|".join(words) + "|"


def test_many_arguments_reach_a_script_with_no_first_line(world):
    world.write("script", 'echo "$#"', 0o755)
    assert world.run("./script", *["x"] * 100_000).ok() == "100000\n"


def test_streams_pass_unchanged(world):
    data = "\0\udcff\r\n" * 100_000
    world.write("data", data)
    world.host("nsbox cat < data | nsbox -c 'cat >&2' 2>&1 | cmp - data").ok()


@pytest.mark.parametrize("code", [0, 1, 124, 125, 127, 130, 255])
def test_the_exit_code_is_the_commands(world, code):
    result = world.run("-c", f"exit {code}")
    assert (result.code, result.err) == (code, "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGSEGV,
                                    signal.SIGPIPE, signal.SIGQUIT, signal.SIGRTMAX])
def test_death_by_signal_is_passed_on(world, number):
    result = world.sh(f"kill -{int(number)} $$", through=["prlimit", "--core=unlimited"]
                      if resource.getrlimit(resource.RLIMIT_CORE)[1] else [])
    assert (result.code, result.err) == (-number, "")
    assert not list(world.project.iterdir()), "nsbox dumped its own core"


@pytest.mark.parametrize("command, code", [
    ("./plain", 126), ("./directory", 126), ("./absent", 127), ("absent", 127), ("", 127),
    ("./hidden/program", 127)])
def test_a_command_that_cannot_start_is_named(world, command, code):
    world.files("plain directory/")
    world.write("hidden/program", "#!/bin/sh", 0o755)
    result = world.run("--deny-read=hidden", command)
    assert result.code == code and result.err.startswith("nsbox: ") and command in result.err


def test_the_command_is_looked_up_in_its_own_path_and_directory(world):
    world.write("sub/bin/where", "#!/bin/sh\npwd; echo $PWD", 0o755)
    shown = world.run("--chdir=sub", "--set-env=PATH=bin", "where").ok()
    assert shown == f"{world.path('sub')}\n" * 2


def test_every_namespace_is_new(world):
    script = "cd /proc/self/ns; readlink user mnt pid net ipc uts"
    inside, outside = world.sh(script).ok().split(), world.host(script).ok().split()
    assert len(inside) == 6 and not set(inside) & set(outside)


@pytest.mark.parametrize("pid", ["self", "1"])
def test_the_command_and_init_keep_their_ids_and_hold_no_privilege(world, pid):
    status = fields(world.run("cat", f"/proc/{pid}/status").ok())
    outside = fields(world.host("cat /proc/self/status").ok())
    assert {status[name] for name in status if name.startswith("Cap")} == {"0" * 16}
    assert status["NoNewPrivs"] == "1"
    assert int(status["Seccomp_filters"]) > int(outside["Seccomp_filters"])
    assert (status["Uid"], status["Gid"]) == (outside["Uid"], outside["Gid"])


def test_the_umask_is_the_callers_and_does_not_hinder_set_up(world):
    world.files("~/a/b/file")
    flags = "--allow-write=.", "--deny-read", world.home, "--allow-read", world.path("~/a/b")
    assert world.sh("umask; ls ~/a/b; ls $TMPDIR", *flags, umask=0o777).ok() == "0777\nfile\n"
    assert not list(world.project.iterdir())


def test_init_cannot_be_traced_or_read(world):
    assert world.python("""
        import ctypes, os
        print(ctypes.CDLL(None).ptrace(0x4206, 1, 0, 0))  # PTRACE_SEIZE
        for name in "mem", "environ", "root/etc/passwd", "ns/mnt":
            try:
                print(name, open(f"/proc/1/{name}"))
            except PermissionError:
                pass""").ok() == "-1\n"


def test_init_reaps_orphans(world):
    world.sh("orphan=$(true & echo $!); while test -e /proc/$orphan; do sleep 0.01; done").ok()


def test_descriptors_are_closed_unless_kept(world):
    with world.write(world.outside / "log").open("a") as log:
        high = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        opened = 'ulimit -n hard; exec 3>&0 7>&0 9>&0 %d>&0 <&-; exec "$@" </dev/null'
        through = ["bash", "-c", opened % min(high - 1, 4000), "bash"]
        listing = "ls /proc/$$/fd"
        assert world.sh(listing, through=through, stdin=log).ok().split() == ["0", "1", "2"]
        kept = world.sh(f"{listing}; echo hello >&7", "--keep-fds=7", through=through, stdin=log)
    assert kept.ok().split() == ["0", "1", "2", "7"]
    assert world.read(world.outside / "log") == "hello\n"


def test_keeping_a_descriptor_that_is_not_open_is_an_error(world):
    world.sh("echo ran", "--keep-fds=3").refused("keep_fds", "descriptor 3")


@pytest.mark.parametrize("flags", [[], ["--allow-write=."]], ids=str)
def test_a_pipe_ends_when_the_command_closes_it(world, flags):
    process = world.start(*flags, "-c", "echo last; exec >&-; read line")
    assert [process.line(), process.line()] == ["last", ""]


def test_the_environment_is_the_callers_with_the_policys_changes(world):
    def seen(*flags):
        env = {"A_TOKEN": "hunter2", "B": "x=y\n", "LC_X": "z"}
        lines = world.run(*flags, "/usr/bin/env", "-0", env=env).ok().split("\0")
        return dict(line.split("=", 1) for line in lines[:-1])

    assert {"A_TOKEN": "hunter2", "B": "x=y\n", "NSBOX": "1"}.items() <= seen().items()
    changed = seen("--unset-env=*_TOKEN", "--set-env=B=a, b")
    assert "A_TOKEN" not in changed and changed["B"] == "a, b"
    kept = seen("--keep-env=LC_*")
    assert {"LC_X", "NSBOX", "TMPDIR"} <= set(kept) and not {"A_TOKEN", "B", "HOME"} & set(kept)


def test_no_process_inside_shows_a_dropped_variable(world):
    shown = world.sh("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 || true",
                     "--unset-env=TOKEN", env={"TOKEN": "hunter2"}).ok()
    assert "NSBOX=1" in shown and "hunter2" not in shown


@pytest.mark.parametrize("flag, limit, value", [
    ("--limit-memory=512M", "data", 512 << 20), ("--limit-cpu=7", "cpu", 7),
    ("--limit-files=5", "nofile", 5), ("--limit-file-size=1K", "fsize", 1024)])
def test_limits_cannot_be_raised_again(world, flag, limit, value):
    shown = world.run(flag, "prlimit", f"--{limit}", "--noheadings", "--output=SOFT,HARD").ok()
    soft, hard = map(int, shown.split())
    assert soft == value and hard <= value + (limit == "cpu")


def test_a_limit_above_the_callers_is_refused_with_that_limit(world):
    assert world.host("ulimit -n 100; nsbox --limit-files 100 -c 'ulimit -n'").ok() == "100\n"
    world.host("ulimit -n 100; nsbox --limit-files 101 true").refused("hard limit of 100")


def test_other_limits_are_the_callers(world):
    through = ["prlimit", "--nofile=100:1000"]
    assert world.run("prlimit", through=through).ok() == world.spawn(
        *through, "prlimit").finish().ok()


def test_the_process_limit_holds_or_is_an_error(world):
    result = world.sh("for i in 1 2 3 4 5 6 7 8 9; do sleep 30 & done", "--limit-processes=5")
    if world.is_root:
        result.refused("limit")
    else:
        result.fails("fork")
        world.sh("sleep 0 & wait", "--limit-processes=5").ok()


def test_a_timeout_sends_term(world):
    """The signal is blocked from the start, so it waits for a command that is slow to start."""
    process = world.start("--timeout=0.5s", world.program("listen"),
                          through=["env", "--block-signal=TERM"])
    assert [process.line(), process.line()] == ["<ready>", "<TERM>"]
    assert process.finish().code == 124


@pytest.mark.only_as("user")
def test_a_timeout_kills_a_command_that_ignores_term(world):
    assert world.sh("sleep 100", "--timeout=0.1s", through=["env", "--ignore-signal=TERM"]
                    ).code == 124


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_every_process_ends_with_the_command_or_with_nsbox(world, end):
    daemon = "setsid sh -c 'trap \"\" TERM HUP; echo up; sleep 100' & read line"
    process = world.start("-c", daemon)
    assert process.line() == "up" and len(processes_in(world)) > 3
    if end == "exit":
        process.tell()
        process.wait()
        assert not processes_in(world)
    else:
        process.kill()
        wait_until(lambda: not processes_in(world), "the sandbox has ended")


def test_the_sandbox_outlives_the_thread_that_started_nsbox(world):
    shown = world.spawn(PYTHON, "-c", """if True:
        import concurrent.futures, subprocess
        def start():
            process = subprocess.Popen(["nsbox", "-c", "echo up; cat"], stdin=-1, stdout=-1)
            process.stdout.readline()
            return process
        with concurrent.futures.ThreadPoolExecutor() as threads:
            process = threads.submit(start).result()
        print(process.communicate(b"alive")[0].decode())""").finish()
    assert shown.ok() == "alive\n"


@pytest.mark.parametrize("call, error", [
    ("clone3", "ENOSYS"), ("pivot_root", "EPERM"), ("pivot_root", "EINVAL"), ("unshare", "EPERM"),
    ("sethostname", "EPERM"), ("landlock_create_ruleset", "ENOSYS"),
    ("landlock_create_ruleset", "EOPNOTSUPP")])
def test_the_sandbox_is_as_tight_without_an_optional_call(world, call, error):
    world.files("secret")
    script = f"""
        touch made; id -u
        for act in 'cat secret' 'touch ../outside/new' 'touch .bashrc' 'cat /../..$PWD/secret' \\
                   'chroot / true' 'test -e /proc/{os.getpid()}' \\
                   'ls -l /proc/self/ns | grep -qw {os.stat("/proc/self/ns/net").st_ino}'; do
            if sh -c "$act" 2>/dev/null; then echo "$act"; fi
        done"""
    result = world.sh(script, "--allow-write=.", "--deny-read=secret",
                      through=without(world, call, error))
    assert result.ok() == f"{world.uid}\n"


@pytest.mark.only_as("root")
def test_root_needs_no_cap_sys_admin(world):
    through = ["setpriv", "--bounding-set=-sys_admin"]
    world.sh("touch made ../outside/new", "--allow-write=.", through=through).fails("Read-only")
    assert os.listdir(world.project) == ["made"]


def test_a_host_with_no_etc(world):
    world.sh("touch made", "--allow-write=.", "--allowed-domains=example.org",
             through=world.mounting("mount -t tmpfs none /etc")).ok()
