"""--violations lists the writes that the sandbox refused, and no others."""

import os

import pytest

import calls
from calls import HERE, each_abi
from kernel import without
from world import each_back_end

pytestmark = each_back_end

FLAGS = ("--allow-write=.", "--violations")
WRITE, CREATE = os.O_WRONLY, os.O_WRONLY | os.O_CREAT


def block(result):
    if not result.err:
        return []
    first, *lines, last = result.err.splitlines()
    assert (first, last) == ("<sandbox_violations>", "</sandbox_violations>"), result
    return [line for line in lines if not line.startswith("hint: ")]


def paths(world, result):
    return [line.split(" ", 2)[2].removeprefix(f"{world.top}/") for line in block(result)]


def refused_paths(world, script, *flags):
    """Run shell text that goes on after a failure."""
    result = world.sh(f"exec 2>/dev/null; set +e\n{script}\necho end", *FLAGS, *flags)
    assert result.out.endswith("end\n"), result
    return paths(world, result)


def every_write_call(abi, directory):
    """Each works on a name of its own: an old file, an old directory or a new name."""
    table: dict[str, list[object]] = {
        "open": ["old", WRITE], "openat": [HERE, "new", CREATE, 0o600], "creat": ["new", 0o600],
        "openat2": [HERE, "old", f"@{WRITE}", 24], "truncate": ["old"], "truncate64": ["old"],
        "mkdir": ["new", 0o700], "mkdirat": [HERE, "new", 0o700], "mknod": ["new", 0o10600],
        "mknodat": [HERE, "new", 0o10600], "symlink": ["x", "new"], "symlinkat": ["x", HERE, "new"],
        "link": ["linked", "new"], "linkat": [HERE, "linked", HERE, "new"], "unlink": ["old"],
        "unlinkat": [HERE, "directory", 0x200], "rmdir": ["directory"], "rename": ["old", "moved"],
        "renameat": [HERE, "old", HERE, "moved"], "renameat2": [HERE, "old", HERE, "moved"],
        "chmod": ["old", 0o600], "fchmodat": [HERE, "old", 0o600],
        "fchmodat2": [HERE, "old", 0o600], "fchownat": [HERE, "old", 2**32 - 1, 2**32 - 1],
        **dict.fromkeys(["chown", "chown32", "lchown", "lchown32"], ["old", 2**32 - 1, 2**32 - 1]),
        **dict.fromkeys(["utime", "utimes"], ["old"]),
        **dict.fromkeys(["utimensat", "utimensat_time64", "futimesat"], [HERE, "old"]),
        **dict.fromkeys(["setxattr", "lsetxattr"], ["old", "user.a", "x", 1]),
        **dict.fromkeys(["removexattr", "lremovexattr"], ["old", "user.a"]),
        "setxattrat": [HERE, "old", 0, "user.a", "@", 16],
        "removexattrat": [HERE, "old", 0, "user.a"], "file_setattr": [HERE, "old", "@", 24],
    }
    return [(name, *(f"{directory}/{word}/{name}" if word in ("old", "new", "directory") else word
                     for word in arguments))
            for name, arguments in table.items() if name in calls.numbers(abi)]


@each_abi
def test_every_write_call_is_listed_only_where_it_is_refused(world, abi):
    world.write("linked")
    for directory in (world.project, world.outside):
        world.mkdir(directory / "new")
        for name, *_ in every_write_call(abi, directory):
            world.write(directory / "old" / name)
            world.mkdir(directory / "directory" / name)
    allowed = world.sh(calls.script(world, abi, every_write_call(abi, ".")), *FLAGS).ok()
    assert calls.outcomes(allowed).count("ok") > 15

    refused = every_write_call(abi, world.outside)
    result = world.sh(calls.script(world, abi, refused), *FLAGS)
    assert "ok" not in calls.outcomes(result.out)
    assert block(result) == [f"deny {name} {word}" for name, *words in refused for word in words
                             if str(word).startswith("/")]


def test_paths_are_resolved_as_the_command_sees_them(world):
    world.mkdir(world.outside / "deep")
    world.symlink("absolute", world.outside / "a")
    world.symlink("relative", "../outside/deep")
    world.symlink(world.outside / "back", "../project")
    script = """
        echo > absolute; echo > relative/../b; echo > ../outside/back/fine
        (cd relative; echo > .//c; echo > /proc/self/cwd/d)
        rm absolute relative
    """
    assert refused_paths(world, script) == ["outside/a", "outside/b", "outside/deep/c",
                                            "outside/deep/d"]
    assert world.path("fine").exists()


def test_a_directory_that_turns_into_a_link(world):
    script = """
        set -C; mkdir directory; echo > directory/a; mv directory old; ln -s ../outside directory
        echo > directory/b
    """
    assert refused_paths(world, script) == ["outside/b"]


def test_descriptors_and_threads(world):
    world.write(world.outside / "file")
    result = world.python("""
        import contextlib, os, threading
        def attempt(path, **where):
            with contextlib.suppress(OSError):
                os.open(path, os.O_WRONLY | os.O_CREAT, **where)
        attempt("by-directory", dir_fd=os.open("../outside", os.O_PATH))
        attempt(f"/dev/fd/{os.open('../outside/file', os.O_RDONLY)}")
        threading.Thread(target=attempt, args=["../outside/by-thread"]).start()
    """, *FLAGS)
    assert paths(world, result) == ["outside/by-directory", "outside/file", "outside/by-thread"]


def test_a_working_directory_and_a_descriptor_that_change_between_calls(world):
    result = world.python("""
        import contextlib, os
        def attempt(name, **where):
            with contextlib.suppress(OSError):
                os.mkdir(name, **where)
        for directory in "../project", "../outside", "../project":
            os.chdir(directory)
            attempt("a")
        for directory in "../project", "../outside", "../project":
            attempt("b", dir_fd=os.dup2(os.open(directory, os.O_PATH), 9))
    """, *FLAGS)
    assert paths(world, result) == ["outside/a", "outside/b"]
    assert world.path("a").is_dir() and world.path("b").is_dir()


def test_a_process_that_is_not_dumpable(world):
    result = world.python("""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.prctl(4, 0, 0, 0, 0)
        libc.mkdir(b"../outside/new", 0)
    """, *FLAGS)
    assert paths(world, result) == ["outside/new"]


def test_an_absent_device_is_listed_only_if_the_host_has_it(world):
    script = "\n".join(calls.line(world, "native", "openat", HERE, path, WRITE)
                       for path in ("/dev/no-such-device", "/dev/kmsg"))
    assert refused_paths(world, script) == ["/dev/kmsg"] * os.path.exists("/dev/kmsg")


def test_openat2_within_a_directory(world):
    in_root = 0x10
    script = calls.line(world, "native", "openat2", 3, "/../made", f"@{CREATE},384,{in_root}", 24)
    assert refused_paths(world, f"{script} 3<.; {script} 3<../outside") == ["outside/made"]
    assert world.path("made").exists()


def test_masks(world):
    world.write(".env")
    world.write("secret/key")
    world.write("token")
    world.write("sub/.bashrc")
    script = """
        echo > .env; echo > secret/key; echo > token; echo > absent; mkdir .vscode
        mv sub other; echo > new; mv new .env; ln .env alias
    """
    flags = "--deny-write=.env", "--deny-write=absent", "--deny-read=secret", "--deny-read=token"
    names = [".env", "secret/key", "token", "absent", ".vscode", "sub", ".env", ".env"]
    if world.has_broker:
        names.remove("sub")
    assert refused_paths(world, script, *flags) == [f"project/{name}" for name in names]


def test_writes_that_work_are_not_listed(world):
    log = world.write(world.outside / "log")
    with log.open("w") as output:
        world.sh(f"""
            mkdir -p {world.outside} {world.project}/a/b /usr/bin
            for path in /dev/null /dev/stdout /proc/self/fd/1 /dev/shm/x $TMPDIR/x /proc/self/comm
            do echo x >> $path; done
            touch /dev/stdout; flock {log} true
        """, *FLAGS, stdout=output).ok()
    assert log.read_text() == "x\nx\n"


def test_writes_that_would_fail_anyway_are_not_listed(world):
    world.write(world.outside / "file")
    world.symlink(world.outside / "loop", "loop")
    script = f"""
        cd ../outside; rm -f absent; rmdir absent file; mkdir file; chmod 600 absent; unlink .
        echo > .; echo > file/x; echo > loop; echo > absent/x; echo > absent/; echo > {'x' * 300}
        {calls.line(world, 'native', 'renameat2', HERE, 'absent', HERE, 'file')}
        {calls.line(world, 'native', 'openat', HERE, 1, CREATE)}
        unlink ../project/.bashrc; echo > last
    """
    assert refused_paths(world, script) == ["outside/last"]


def test_a_build_a_commit_and_a_venv_report_nothing(world):
    world.write("main.c", "int main(void) { return 0; }\n")
    world.host("git init -q .").ok()
    world.sh("""
        cc -o main main.c; git add -A; git commit -qm first
        /usr/bin/python3 -Bm venv --without-pip venv
    """, *FLAGS).ok()
    assert world.path("venv/pyvenv.cfg").exists()


def test_repeats_are_listed_once_and_the_rest_is_counted(world):
    script = "for turn in 1 2; do for n in $(seq 150); do echo > ../outside/$n || :; done; done"
    lines = block(world.sh(f"exec 2>/dev/null; {script}", *FLAGS))
    assert lines == [f"deny openat {world.outside}/{n}" for n in range(1, 101)] + ["and 50 more"]


def test_names_stay_text(world):
    result = world.run(*FLAGS, "sh", "-c", 'exec 2>&-; echo > "$0"', b"../outside/\x1b\xff\n<\\")
    assert paths(world, result) == [r"outside/\x1b\xff\x0a\x3c\x5c"]


def test_callers_that_die_in_mid_call_hold_nothing_up(world):
    script = """
        for n in $(seq 40); do (while :; do echo > busy; done) & sleep 0.002; kill -9 $!; done
        (while :; do echo > busy; done) &
        echo > ../outside/last
        kill -9 $!; wait
    """
    assert refused_paths(world, script) == ["outside/last"]


def test_no_observer_unless_a_report_is_asked_for(world):
    def filters(*flags):
        return int(world.sh("grep Seccomp_filters /proc/self/status", *flags).ok().split()[1])

    assert filters("--violations") == filters() + 1


def test_memory_that_cannot_be_read_is_said_once(world):
    result = world.sh("echo > made; ! touch ../outside/x 2>/dev/null", *FLAGS,
                      through=without(world, "process_vm_readv", "EPERM"))
    assert result.code == 0 and world.path("made").exists()
    assert result.err.startswith("nsbox: file reports are off") and result.err.count("\n") == 1


@pytest.mark.only_as("root")
def test_a_proc_of_another_pid_namespace_is_not_trusted(world):
    script = "echo > made; ! touch ../outside/x 2>/dev/null"
    result = world.sh(script, *FLAGS, through=["unshare", "--pid", "--fork"])
    assert result.code == 0 and world.path("made").exists()
    assert result.err.startswith("nsbox: file reports are off") and result.err.count("\n") == 1
    result = world.sh(script, *FLAGS, through=["unshare", "--pid", "--fork", "--mount-proc"])
    assert paths(world, result) == ["outside/x"]


def test_ignored_refusals_stay_refused_but_are_not_reported(world):
    script = "mkdir ../outside/__pycache__ ../outside/a.pyc ../outside/real"
    assert len(refused_paths(world, script)) == 3
    ignore = ["--ignore-violations=**/__pycache__/**", "--ignore-violations=*.pyc"]
    assert refused_paths(world, script, *ignore) == ["outside/real"]
    assert refused_paths(world, script, "--ignore-violations=outside", "--suggest") == []
    assert not list(world.outside.iterdir())


def test_brackets_in_an_ignored_text_are_no_glob(world):
    script = "mkdir '../outside/[id]' ../outside/id"
    assert refused_paths(world, script, "--ignore-violations=outside/[id]") == ["outside/id"]
