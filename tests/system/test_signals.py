"""Signals into and out of the sandbox, with no terminal."""

import fcntl
import os
import signal

import pytest

from kernel import is_stopped, processes_in, without
from world import wait_until

FORWARDED = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2"]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_signals_reach_the_command_once(world, kill):
    process = world.start("--allow-write=.", world.program("listen"))
    assert process.line() == "<ready>"
    for name in FORWARDED:
        kill(process.pid, signal.Signals[f"SIG{name}"])
        assert process.line() == f"<{name}>"
    assert process.finish().ok() == ""


@pytest.mark.parametrize("name", FORWARDED + ["ALRM"])
def test_a_signal_that_ends_the_command_ends_nsbox_alike(world, name):
    process = world.start("--allow-write=.", "-c", "echo up; exec sleep 100")
    assert process.line() == "up"
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.finish().code == -signal.Signals[f"SIG{name}"]
    wait_until(lambda: not os.listdir(world.project), "the project is clean")


@pytest.mark.parametrize("setting", [
    [], ["--ignore-signal"], ["--block-signal"],
    ["--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR1,TERM"]], ids=str)
def test_the_mask_and_ignored_signals_are_the_callers(world, setting):
    through, show = ["env", *setting], ["grep", "^Sig[BI]", "/proc/self/status"]
    inside = world.run("--allow-write=.", *show, through=through).ok()
    assert inside == world.spawn(*through, *show).finish().ok()
    assert world.sh("exit 3", through=through).code == 3


def test_under_nohup_a_hangup_ends_nothing(world):
    process = world.start("-c", "echo up; cat", through=["env", "--ignore-signal=HUP"])
    assert process.line() == "up"
    os.killpg(process.pid, signal.SIGHUP)
    assert process.finish("alive").ok() == "alive"


@pytest.mark.parametrize("landlock", [True, False])
@pytest.mark.parametrize("target", ["0", "-$group", "$group"])
def test_the_command_signals_nothing_outside(world, landlock, target):
    through = [] if landlock else without(world, "landlock_create_ruleset")
    inner = f"trap 'echo inside' USR1; kill -USR1 {target} 2>/dev/null; echo done"
    shown = world.host('trap "echo outside" USR1; group=$$ nsbox -c "$inner"; echo end',
                       env={"inner": inner}, through=through)
    assert shown.ok() == ("inside\n" if target == "0" else "") + "done\nend\n"


def test_signals_to_init_end_nothing(world):
    script = "for name in TERM INT HUP KILL STOP; do kill -s $name 1 || true; done; sleep 0.05"
    assert world.sh(script).code == 0


def test_a_stopped_command_still_times_out(world):
    assert world.sh("kill -STOP $$", "--timeout=0.2s").code == 124


@pytest.fixture
def stopped(world):
    """nsbox and its command's pid, both stopped. The group is not orphaned, as under a shell."""
    process = world.start(world.program("listen"), start_new_session=False, process_group=0,
                          through=["env", "--default-signal"])
    assert process.line() == "<ready>"
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: is_stopped(process.pid), "nsbox has stopped")
    command, = (pid for pid in processes_in(world) if pid != process.pid and is_stopped(pid))
    return process, command


def test_no_wakeup_leaves_nsbox_running_and_the_command_stopped(stopped):
    """SIGCONT comes from O_ASYNC here, like a notification that the kernel delivers late."""
    process, _ = stopped
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, process.pid)
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.close(writer)
    os.close(reader)
    assert process.finish("again\n").ok() == "<again>\n"


def test_nsbox_follows_a_command_that_another_process_continues_and_stops(stopped):
    process, command = stopped
    for _ in range(10):
        os.kill(command, signal.SIGCONT)
        wait_until(lambda: not is_stopped(process.pid), "nsbox runs")
        os.kill(command, signal.SIGTSTP)
        wait_until(lambda: is_stopped(process.pid), "nsbox has stopped")
    os.kill(command, signal.SIGKILL)
    assert process.finish().code == -signal.SIGKILL


def test_a_signal_sent_to_a_stopped_job_comes_before_the_command_runs_on(stopped):
    process, _ = stopped
    process.tell("line")
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert process.finish().ok() == "<TERM>\n<line>\n"


def test_a_stop_that_no_shell_could_undo_is_discarded(world):
    assert world.sh("kill -TSTP $$; echo on").ok() == "on\n"


def test_a_closed_pipe_ends_the_command_quietly(world):
    shown = world.host("{ nsbox --allow-write . yes || echo $? >&2; } | head -1")
    assert (shown.out, shown.err) == ("y\n", "141\n")
