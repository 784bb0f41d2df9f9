"""The rarer ways to a denied file: odd flags, descriptors, and a broker that has died."""

import os
import select
import signal

import pytest

import calls
from inside import Inside, expect_inside
from kernel import WITH_ABI_2, is_dead, paused, wait_for_process
from snippets import python
from world import PATIENCE, only_broker, wait_until

pytestmark = [only_broker, pytest.mark.only_as("user")]
RENAME_WHITEOUT = 4


def kill_broker(process):
    """Returns once all of its threads have ended, which is when its pidfd is readable."""
    broker = os.pidfd_open(wait_for_process(process.pid, "broker"))
    signal.pidfd_send_signal(broker, signal.SIGKILL)
    assert select.select([broker], [], [], PATIENCE)[0]
    os.close(broker)


def test_a_readable_descriptor_lends_nothing_to_the_next_with_its_number(world):
    world.files(".env .env.swp open")
    assert world.run("--allow-write=.", "--deny-read=.env", "--", *python("""
        fds = os.open("open", os.O_RDONLY), os.open(".env.swp", os.O_PATH)
        os.dup2(fds[0], 9)

        def swap():
            while True:
                for fd in fds:
                    libc.dup2(fd, 9)

        threading.Thread(target=swap, daemon=True).start()
        seen, rounds = set(), 0
        while (rounds := rounds + 1) < 3000 or len(seen) < 2:
            try:
                with open("/proc/self/fd/9") as file:
                    seen.add(file.read().strip())
            except PermissionError:
                seen.add("refused")
        print(*sorted(seen))
        """)).ok() == "open refused\n"


def test_a_hidden_file_that_the_caller_passes_can_be_opened_again(world):
    with world.write(".env", "given\n").open() as file:
        flags = "--allow-write=.", "--deny-read=.env"
        assert world.sh("cat /dev/stdin", *flags, stdin=file).ok() == "given\n"


def test_access_mode_3_truncates_nothing_before_landlock_abi_3(world):
    world.files(".mcp.json .mcp.json.tmp")
    assert world.run("--allow-write=.", "--tmpfs=/tmp", "--", *python("""
        import mmap
        open("/tmp/free.tmp", "w").close()
        page = mmap.mmap(-1, 4096)
        if not (child := os.fork()):
            while True:
                for name in b"/tmp/free.tmp", b".mcp.json.tmp":
                    page[:13] = name
        seen, rounds = set(), 0
        while (rounds := rounds + 1) < 3000 or len(seen) < 2:
            fd = libc.open(ctypes.byref(ctypes.c_char.from_buffer(page)), 3 | os.O_TRUNC)
            seen.add(libc.close(fd))
        os.kill(child, signal.SIGKILL)
        os.wait()
        print(os.stat(".mcp.json.tmp").st_size > 0)
        """), through=WITH_ABI_2).ok() == "True\n"


def test_a_dead_broker_leaves_no_room_for_a_listener_of_the_commands(world):
    world.files(".env")
    process = world.start("--allow-write=.", "--deny-read=.env", "--", *python(f"""
        allow_all = ctypes.c_uint64(0x7fff0000 << 32 | 6)
        program = (ctypes.c_uint64 * 2)(1, ctypes.addressof(allow_all))
        print("up")
        input()
        fd = libc.syscall({calls.numbers("native")["seccomp"]}, 1, 1 << 3, program)
        print("ok" if fd >= 0 else errno.errorcode[ctypes.get_errno()])
        input()
        """))
    assert process.line() == "up"
    with paused(process.pid):
        kill_broker(process)
        process.tell()
        answer = process.line()
    assert (answer, process.finish().code) == ("EBUSY", 125)


def test_a_broker_that_dies_just_before_the_command_ends_is_reported(world):
    process = world.start("--allow-write=.", "-c", "touch first; echo up; read _")
    assert process.line() == "up"
    command = wait_for_process(process.pid, "sh")
    with paused(process.pid):
        process.tell()
        wait_until(lambda: is_dead(command), "the command has ended")
        kill_broker(process)
    result = process.finish()
    assert result.code == 125 and "the broker has died" in result.err


def test_no_whiteout_takes_the_place_of_a_nested_name(world):
    world.files("sub/.mcp.json sub/free")
    script = calls.script(world, "native", [
        ("renameat2", calls.HERE, f"sub/{name}", calls.HERE, "moved", RENAME_WHITEOUT)
        for name in ("free", ".mcp.json")])
    assert calls.outcomes(world.sh(script, "--allow-write=.").ok()) == ["ok", "EBUSY"]


def test_a_directory_cannot_bring_a_copy_that_would_become_a_denied_file(world):
    world.files("ready/settings.json.tmp plain/notes.tmp")
    expect_inside(world, "--allow-write .", "rename ready .claude EROFS \n rename plain .claude ok")


def test_the_deepest_directory_can_be_checked_for_a_move(world):
    world.cleanups.callback(lambda: world.host("rm -rf a").ok())  # Python would recurse too deep.
    inside = Inside(world, "--allow-write=.", "--deny-write=**/*.pem")
    world.host(f"mkdir -p {'a/' * 2100}").ok()
    inside.expect("rename a b EXDEV")
    inside.leave()


def test_a_directory_that_cannot_be_searched_can_be_listed_by_any_path(world):
    assert world.run("--allow-write=.", f"--deny-read={world.write('.env')}", "--", *python("""
        os.makedirs("a/b")
        os.chdir("a/b")
        os.chmod("..", 0o600)
        print(open_once(b"..", os.O_RDONLY), open_once(b"../.", os.O_RDONLY))
        os.chmod("..", 0o700)
        os.chmod(".", 0o600)
        print(open_once(b"/proc/self/cwd", os.O_RDONLY), open_once(b".", os.O_RDONLY))
        """)).ok().split() == ["ok", "EACCES"] * 2
