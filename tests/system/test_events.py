"""--events-fd and --control-fd as streams. test_asking.py has what they do to the network."""

import fcntl
import json
import os
import signal
import socket

import pytest

MANY = 4000
REFUSE_MANY = f"""
    import os, sys
    for n in range({MANY}):
        try: os.mkdir(f"../outside/{{n}}")
        except OSError: pass
    print("done", flush=True)
    sys.stdin.read()
"""


def pipe():
    reader, writer = os.pipe()
    return open(reader, encoding="utf-8"), open(writer, "wb")


def socket_pair():
    reader, writer = socket.socketpair()
    return open(reader.detach(), encoding="utf-8"), open(writer.detach(), "wb")


def events_to(writer):
    return f"--events-fd={writer.fileno()}"


def events_of(world, *command):
    with world.write(world.top / "events").open("w+", encoding="utf-8") as file:
        world.run(events_to(file), *command, pass_fds=[file.fileno()])
        file.seek(0)
        return [json.loads(line) for line in file]


def check_all_are_counted(events):
    assert (events[0]["event"], events[-1]) == ("start", {"event": "exit", "code": 0})
    dropped = [event["count"] for event in events if event["event"] == "dropped"]
    assert dropped and sum(dropped) + sum(event["event"] == "deny" for event in events) == MANY


def test_start_refusals_and_exit(world):
    start, *rest = events_of(world, "sh", "-c", 'mkdir "$0" "$0"; exit 3', b'/\xff"\n\x1b')
    refusal = {"event": "deny", "kind": "write", "path": '/\ufffd"\n\x1b', "rule": "default"}
    assert start["event"] == "start" and start["pid"] > 1
    assert [event.pop("syscall")[:5] for event in rest[:-1]] == ["mkdir", "mkdir"]
    assert rest == [refusal, refusal, {"event": "exit", "code": 3}]


@pytest.mark.parametrize("command, last", [
    (["sh", "-c", "kill $$"], {"signal": signal.SIGTERM}),
    (["--timeout=0.05", "sleep", "30"], {"code": 124, "timed_out": True}),
    (["--timeout=30", "sh", "-c", "exit 124"], {"code": 124}),
    (["no-such-command"], {"code": 127}),
])
def test_the_exit_event_says_how_nsbox_ends(world, command, last):
    assert events_of(world, *command)[-1] == {"event": "exit", **last}


@pytest.mark.parametrize("command, phrase, code", [
    (["--conf=absent.ini", "true"], "absent.ini", 125),
    (["--control-fd=99", "true"], "not open", 125),
    (["--tmpfs=/etc/passwd", "true"], "not a directory", 125),
    (["no-such-command"], "no-such-command", 127),
])
def test_a_failed_setup_is_an_event(world, command, phrase, code):
    *_, failure, last = events_of(world, *command)
    assert phrase in failure.pop("message") and failure == {"event": "error", "kind": "setup"}
    assert last == {"event": "exit", "code": code}


def test_a_bad_control_line_is_an_event(world):
    world.write("lines", "allow a.test\npermit b.test\n")
    result = world.host("nsbox --events-fd=3 --control-fd=4 true 3>&1 4<lines")
    _, failure, last = map(json.loads, result.out.splitlines())
    assert "line 2" in failure.pop("message") and failure == {"event": "error", "kind": "control"}
    assert last == {"event": "exit", "code": 0}


@pytest.mark.parametrize("channel", [pipe, socket_pair])
def test_a_reader_that_starts_after_the_end(world, channel):
    reader, writer = channel()
    with reader:
        with writer:
            world.python(REFUSE_MANY, events_to(writer), pass_fds=[writer.fileno()]).ok()
            assert not fcntl.fcntl(writer, fcntl.F_GETFL) & os.O_NONBLOCK
        check_all_are_counted([json.loads(line) for line in reader])


def test_the_backlog_follows_when_the_reader_wakes(world):
    reader, writer = pipe()
    with reader:
        with writer:
            size = fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
            code = "if True:" + REFUSE_MANY
            run = world.start(events_to(writer), "python3", "-Bc", code, pass_fds=[writer.fileno()])
        assert run.line() == "done"
        lines = reader.readlines(size + 8192)
        run.finish().ok()
        check_all_are_counted([json.loads(line) for line in lines + reader.readlines()])


def test_a_terminal_that_nobody_reads(world):
    master, slave = os.openpty()
    with open(master, "rb", buffering=0) as reader, open(slave, "wb") as writer:
        os.fchown(slave, world.uid, -1)
        assert world.python(REFUSE_MANY, events_to(writer), pass_fds=[slave]).ok() == "done\n"
        assert not fcntl.fcntl(writer, fcntl.F_GETFL) & os.O_NONBLOCK
        assert json.loads(reader.readline())["event"] == "start"


def test_events_that_cannot_be_written_are_said_once(world):
    result = world.host("nsbox --events-fd=3 echo ran 3>/dev/full")
    assert (result.code, result.out) == (0, "ran\n")
    assert result.err.count("\n") == 1 and "--events-fd: cannot write" in result.err


def test_a_reader_that_has_gone(world):
    reader, writer = pipe()
    reader.close()
    with writer:
        result = world.python(REFUSE_MANY, events_to(writer), pass_fds=[writer.fileno()])
    assert result.ok() == "done\n"


def test_the_command_holds_neither_descriptor(world):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        flags = events_to(theirs), f"--control-fd={theirs.fileno()}"
        listing = world.sh("ls /proc/$$/fd; :", *flags, pass_fds=[theirs.fileno()]).ok()
    assert listing.split() == ["0", "1", "2"]


@pytest.mark.parametrize("flags, phrase", [
    ("--events-fd 3", "not open"),
    ("--control-fd 4", "not open"),
    ("--events-fd 3 3</dev/null", "not open for writing"),
    ("--control-fd 3 3>/dev/null", "not open for reading"),
    ("--events-fd 3 --keep-fds 3 3>/dev/null", "keep_fds"),
    ("--control-fd 3 3<.", "cannot read --control-fd"),
    ("--control-fd 3 3</dev/zero", "more than 4 MiB"),
])
def test_a_descriptor_that_cannot_serve(world, flags, phrase):
    world.host(f"nsbox {flags} echo ran").refused(phrase)
