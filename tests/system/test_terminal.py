"""The terminal behaves as it does without nsbox."""

import os
import platform
import signal
import time

import pytest

from kernel import has_pending, is_stopped, processes_in, without
from terminal import CTRL_BACKSLASH, CTRL_C, CTRL_D, CTRL_Z, Terminal
from world import PYTHON, only_placeholders, wait_until

BOX = "nsbox --allow-write ."
SHELLS = {"bash": "bash --norc --noediting +o history -i", "dash": "dash -i"}
# The ways in which a command line can hold nsbox.
CALLS = {
    "alone": BOX + " {}",
    "script": "sh -c 'trap : INT QUIT; \"$@\"; exit $?' sh " + BOX + " {}",
    "pipeline": BOX + " {} | env --ignore-signal=INT,QUIT cat",
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_shell = pytest.mark.parametrize("shell", SHELLS.values(), ids=SHELLS)


@pytest.fixture(autouse=True, params=range(int(os.environ.get("TERMINAL_ROUNDS", "1"))))
def rounds():
    """TERMINAL_ROUNDS=N runs each test of this file N times, to bring out a rare race."""


@pytest.fixture(params=["landlock", "no landlock"])
def terminal(world, request):
    """An interactive bash outside the sandbox, at its prompt."""
    through = [] if request.param == "landlock" else without(world, "landlock_create_ruleset")
    terminal = Terminal(world, *through, *SHELLS["bash"].split(), env={"PS1": "outer> "})
    terminal.expect("outer> ")
    return terminal


def listening(world, terminal, call):
    terminal.type(call.format(world.program("listen")) + "\n")
    terminal.expect("<ready>")


def status(terminal, prompt="outer> "):
    """Wait for the prompt, and ask for the last exit status."""
    terminal.expect(prompt)
    terminal.type("echo status=$?\n")
    terminal.expect("status=")
    return int(terminal.expect(prompt).split()[0])  # a notice about a job may follow


@every_call
def test_keys_and_resizing_arrive_once(world, terminal, call):
    listening(world, terminal, call)
    for key, name in (CTRL_C, "<INT>"), (CTRL_BACKSLASH, "<QUIT>"), (CTRL_C, "<INT>"):
        terminal.type(key)
        assert terminal.expect(name).strip() == ""
    terminal.resize(50, 132)
    assert terminal.expect("<WINCH 50x132>").strip() == ""
    terminal.type("last\n")
    assert terminal.expect("<last>").strip() == ""
    terminal.type(CTRL_D)
    assert status(terminal) == 0


@every_call
def test_ctrl_z_and_fg(world, terminal, call):
    listening(world, terminal, call)
    for _ in range(2):
        terminal.type(CTRL_Z)
        assert status(terminal) == 128 + signal.SIGTSTP
        terminal.type("fg\nagain\n")
        terminal.expect("<again>")
    terminal.type(CTRL_C)
    terminal.expect("<INT>")
    terminal.type(CTRL_D)
    assert status(terminal) == 0


@every_call
def test_quick_rounds_of_ctrl_z_and_fg_never_hang(world, terminal, call):
    listening(world, terminal, call)
    # With a low priority, nsbox and init are often still at one key when the next one comes.
    for pid in world.host(f"pgrep -s {terminal.process.pid} 'nsbox|init'").ok().split():
        os.setpriority(os.PRIO_PROCESS, int(pid), 5)
    for _ in range(100):
        terminal.type(CTRL_Z)
        assert status(terminal) == 128 + signal.SIGTSTP
        terminal.type("fg\nagain\n")
        terminal.expect("<again>")


@every_call
def test_a_command_that_exits_right_after_fg_gives_its_own_status(world, terminal, call):
    for _ in range(5):
        terminal.type(call.format(world.program("slow_exit")) + "\n")
        terminal.expect("<ready>")
        terminal.type(CTRL_Z)
        assert status(terminal) == 128 + signal.SIGTSTP
        terminal.type("fg\n")
        assert status(terminal) == 0


@every_call
def test_a_background_job_stops_when_it_reads_and_goes_on_after_fg(terminal, call):
    terminal.type("set -b; " + call.format("sed -n 's/^/got /p;q'") + " &\n")
    terminal.expect("Stopped")
    terminal.type("fg\nline\n")
    terminal.expect("got line")


def test_a_background_pipeline_stops_while_the_sandbox_is_starting(terminal):
    terminal.type("set -b\n")
    for turn in range(10):
        terminal.type(f"sh -c 'sleep 0.00{turn}; exec head -1' | {BOX} sed 's/^/got /' &\n")
        terminal.expect("Stopped")
        terminal.type("fg\nline\n")
        terminal.expect("got line")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has a call named vfork")
@only_placeholders  # The pause takes the one seccomp listener that a process can have.
@every_call
def test_a_key_that_comes_just_before_the_command_exists_is_not_lost(world, terminal, call):
    pause = world.program("pause", "-lseccomp")
    line = call.replace(BOX, f"{pause} vfork 1 {BOX}").format("sed -n 's/^/got /p;q'")
    terminal.type(f"mkfifo go; {line}\n")
    terminal.expect("<paused>")
    terminal.type(CTRL_Z)
    wait_until(lambda: any(has_pending(pid, signal.SIGTSTP) for pid in terminal.session()),
               "the key has arrived")
    world.write("go")
    terminal.expect("Stopped")
    # A script stops before nsbox does, and a SIGCONT could be lost in between; see job.c.
    wait_until(lambda: world.host(f"pgrep -x nsbox -r T -s {terminal.process.pid}").code == 0,
               "nsbox has stopped")
    terminal.type("fg\nline\n")
    terminal.expect("got line")


@only_placeholders
def test_a_pipeline_that_is_continued_while_init_stops_it_runs_on(world, terminal):
    pause = world.program("pause", "-lseccomp")
    terminal.type("mkfifo go; ")
    listening(world, terminal, f"{pause} kill 1 {CALLS['pipeline']}")
    group = terminal.foreground()
    os.kill(group, signal.SIGTSTP)  # This is nsbox alone, so init has to pass the signal on.
    terminal.expect("<paused>")
    os.killpg(group, signal.SIGCONT)
    world.write("go")
    for _ in range(10):
        terminal.type("line\n")
        terminal.expect("<line>")


@pytest.mark.only_as("user")
@only_placeholders
@pytest.mark.parametrize("name", ["SIGTSTP", "SIGTTIN", "SIGTTOU"])
def test_a_job_stops_while_nsbox_looks_into_an_unsearchable_directory(world, terminal, name):
    world.mkdir("shut").chmod(0)
    pause = world.program("pause", "-lseccomp")  # The first write gives that child its user ID.
    terminal.type(f"mkfifo go; {pause} write 1 {BOX} sed -n 's/^/got /p;q'\n")
    terminal.expect("<paused>")
    os.killpg(terminal.foreground(), signal.Signals[name])
    world.write("go")
    terminal.expect("Stopped")
    terminal.type("fg\nline\n")
    terminal.expect("got line")


def test_a_script_that_stops_before_the_command_gets_the_terminal_back(world, terminal):
    listening(world, terminal, CALLS["script"].replace("trap", "echo $$ > script.pid; trap"))
    script = int(world.read("script.pid"))
    os.kill(script, signal.SIGTSTP)
    terminal.expect("outer> ")
    nsbox = int(world.host(f"pgrep -P {script}").ok())
    os.kill(nsbox, signal.SIGTSTP)
    wait_until(lambda: is_stopped(nsbox), "nsbox has stopped too")
    terminal.type("fg\nagain\n")
    terminal.expect("<again>")


def test_a_job_that_ends_in_the_background_leaves_the_terminal_to_the_shell(world, terminal):
    terminal.type(f"set -b; mkfifo go; {BOX} -c 'echo up; : < go'\n")
    terminal.expect("up")
    terminal.type(CTRL_Z)
    terminal.expect("outer> ")
    terminal.type("bg; : > go\n")
    terminal.expect("Done")
    assert terminal.foreground() == terminal.process.pid


def test_a_running_job_that_is_brought_to_the_foreground_can_read(terminal):
    script = "echo up; until test -e go; do sleep 0.01; done; sleep 0.1; read x; echo got $x"
    terminal.type(f"{BOX} -c '{script}' &\n")
    terminal.expect("up")
    terminal.type("touch go; fg\nline\n")
    terminal.expect("got line")


def test_a_shell_inside_can_suspend_itself(terminal):
    terminal.type(f"{BOX} env PS1='inner> ' {SHELLS['bash']}\n")
    terminal.expect("inner> ")
    terminal.type("suspend\n")
    assert status(terminal) == 128 + signal.SIGTSTP
    terminal.type("fg\n")
    terminal.expect("bash")
    terminal.type("echo $((6 * 7))$PS1\n")
    terminal.expect("42inner>")


def test_a_stopped_job_can_be_killed(world, terminal):
    terminal.type(f"{BOX} -c 'echo up; read x'\n")
    terminal.expect("up")
    terminal.type(CTRL_Z)
    terminal.expect("outer> ")
    terminal.type("kill %1\n")
    wait_until(lambda: processes_in(world) == [terminal.process.pid], "the job has ended")


@pytest.mark.parametrize("call", [CALLS["alone"], CALLS["script"]], ids=["alone", "script"])
def test_a_program_can_suspend_its_own_group_as_editors_do(terminal, call):
    terminal.type(call.format("-c 'kill -TSTP 0; read x; echo got $x'") + "\n")
    terminal.expect("Stopped")
    terminal.type("fg\nline\n")
    terminal.expect("got line")


@every_call
def test_kill_0_reaches_nothing_outside(terminal, call):
    terminal.type(call.format("-c 'trap \"\" TERM; kill 0; echo survived'") + "\n")
    terminal.expect("survived")
    assert status(terminal) == 0


@every_call
def test_dev_tty_works_with_the_streams_redirected(terminal, call):
    terminal.type(call.format("-c 'read x </dev/tty; echo got $x >/dev/tty' </dev/null >/dev/null"
                              " 2>&1") + "\nline\n")
    terminal.expect("got line")


def test_the_terminal_has_a_name_that_opens(terminal):
    terminal.type(f"{BOX} -c 'echo $((6 * 7)) > $(tty)'\n")
    assert terminal.expect("outer> ").strip() == "42"


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_ctrl_c_ends_a_scripts_loop(terminal, shell):
    loop = f'for i in 1 2; do {BOX} -c "echo round $i; exec sleep 100"; done'
    terminal.type(f"{shell} -c '{loop}'\n")
    terminal.expect("round 1")
    terminal.type(CTRL_C)
    assert status(terminal) == 128 + signal.SIGINT


# Even without nsbox, bash can miss a Ctrl-C in such a loop, and dash can hang on a Ctrl-Z.
@pytest.mark.parametrize("shell, key, number", [
    ("dash", CTRL_C, signal.SIGINT), ("bash", CTRL_Z, signal.SIGTSTP)], ids=["Ctrl-C", "Ctrl-Z"])
def test_a_key_is_not_lost_at_any_moment_of_a_short_run(terminal, shell, key, number):
    for turn in range(10):
        terminal.type(f"{shell} -c 'while :; do {BOX} true; echo round; done'\n")
        terminal.expect("round")
        time.sleep(turn * 0.001)
        terminal.type(key)
        assert status(terminal) == 128 + number


def test_ctrl_c_ends_runs_in_parallel(world, terminal):
    world.write("Makefile", f"all: a b c\na b c:; @{BOX} -c 'echo up; exec sleep 100'")
    terminal.type("make -j3\n")
    for _ in range(3):
        terminal.expect("up")
    terminal.type(CTRL_C)
    wait_until(lambda: processes_in(world) == [terminal.process.pid], "all have ended")


@pytest.mark.parametrize("options", ["-c", "-mc"], ids=["command", "shell with jobs"])
def test_a_script_that_kills_nsbox_keeps_the_terminal(world, terminal, options):
    world.write("script.py", f"""if True:
        import os, subprocess
        os.mkfifo("up")
        process = subprocess.Popen([*{BOX.split()}, "sh", "{options}", "sleep 100 > up; :"])
        open("up")
        process.kill()
        process.wait()
        while os.tcgetpgrp(0) != os.getpgrp():  # it comes back a moment later
            os.sched_yield()
        print("got", input("killed"))""")
    terminal.type(f"{PYTHON} script.py\nline\n")
    terminal.expect("got line")


@every_shell
@pytest.mark.parametrize("wrapped", [False, True], ids=["alone", "script"])
def test_an_interactive_shell_has_job_control(world, terminal, shell, wrapped):
    line = f"{BOX} env PS1='inner> ' {shell}"
    world.write("wrapper", f"{line}\ncode=$?; read x; echo got $x; exit $code")
    terminal.type(("sh wrapper" if wrapped else line) + "\n")
    assert terminal.expect("inner> ") == ""
    terminal.type("sh -c 'echo up; exec cat'\n")
    terminal.expect("up")
    terminal.type(CTRL_Z)
    assert status(terminal, "inner> ") == 128 + signal.SIGTSTP
    terminal.type("fg\nback\n")
    terminal.expect("back")
    terminal.type(CTRL_C)
    assert status(terminal, "inner> ") == 128 + signal.SIGINT
    terminal.type("exit 7\n")
    if wrapped:
        terminal.type("line\n")
        terminal.expect("got line")
    assert status(terminal) == 7


@every_shell
def test_nsbox_can_lead_the_session(world, shell):
    terminal = Terminal(world, world.nsbox, *shell.split(), env={"PS1": "inner> "})
    assert terminal.expect("inner> ") == ""
    terminal.type("exit 7\n")
    assert terminal.process.finish().code == 7


@pytest.mark.parametrize("line", [
    "{} -c 'seq 1000; exec sleep 100' | less", "seq 1000 | {} less", "{0} seq 1000 | {0} less",
    "sh -c \"{} -c 'seq 1000; sleep 100' | less\""])
def test_a_pager_gets_the_keys(terminal, line):
    terminal.type("export TERM=vt100 LESSHISTFILE=-; " + line.format(BOX) + "\n")
    terminal.expect("23")
    terminal.type(" ")
    terminal.expect("46")
    if line.startswith("sh -c"):
        return  # the shell would not wait for less to stop, with or without nsbox
    terminal.type(CTRL_Z)
    terminal.expect("outer> ")
    terminal.type("fg\n")
    terminal.expect("46")
    terminal.type(" ")
    terminal.expect("69")


def test_a_caller_that_waits_on_a_pipe_keeps_the_terminal(terminal):
    started = f"{BOX} -c 'echo up; exec sleep 100'"
    terminal.type(f"sh -c \"{started} | {{ head -1; head -1 </dev/tty | rev; }}\"\n")
    terminal.expect("up")
    terminal.type("drawer\n")
    terminal.expect("reward")


def test_a_script_keeps_the_terminal_while_nsbox_runs_beside_it(terminal):
    terminal.type(f"sh -c \"{BOX} -c 'echo up; exec sleep 100' & read x; head -1 | rev\"\n")
    terminal.expect("up")
    terminal.type("first\ndrawer\n")
    terminal.expect("reward")


def test_a_hangup_ends_the_sandbox(world, terminal):
    terminal.type(f"{BOX} -c 'echo up; exec sleep 100'\n")
    terminal.expect("up")
    os.dup2(0, terminal.fd)
    wait_until(lambda: not processes_in(world), "the sandbox has ended")
    assert not os.listdir(world.project)
