"""Whatever fails during set-up, the command runs under the whole policy or does not run."""

import errno
import os
import re
import signal
import zlib

import pytest

from kernel import wait_for_process
from world import PATIENCE, Result, each_back_end, only_broker, only_placeholders

pytestmark = each_back_end

POLICY = """
    [filesystem]
    allow_write = .
    deny_write = a/locked, absent
    deny_read = *.key, ~
    allow_read = ~/open
    tmpfs = /tmp
    [network]
    allowed_domains = example.org
    [process]
    unset_env = SECRET
    limit_cpu = 100
    timeout = 100"""

# Everything that the command can learn of its confinement, in a form that each run repeats.
SURVEY = r"""
    grep -hoP '^(Cap|NoNew|Seccomp|Sig[BI]|[UG]id|NSpg|NSs).*|^ *[a-z]\w*:| \w{8}:\w{4} 0{8}' \
        /proc/self/status /proc/net/dev /proc/net/tcp /proc/net/udp
    grep -oP " \K(/|/tmp|(/dev|/proc|/etc|${HOME%/*})\S*) r\S+" /proc/self/mountinfo
    set -- /proc/[0-9]*; echo $# $PPID /proc/self/fd/* ~/* "$PWD" "$SECRET"; ulimit -t
    for path in /proc/self/fd/0 /proc/1/mem a/locked a/.bashrc absent .zshrc linked x.key ~/new; do
        if true >> "$path"; then echo "wrote $path"; fi
    done 2>/dev/null
"""
# With no namespaces, /proc shows the machine, which changes from run to run.
SURVEY_WITHOUT_NAMESPACES = r"""
    grep -E '^(Cap[IPEA]|NoNew|Seccomp|Sig[BI]|[UG]id)' /proc/self/status
    echo "$PWD" "$SECRET"; ls /proc/$$/fd; ulimit -t
    for path in a/locked a/.bashrc absent .zshrc linked x.key ~/new; do
        if true >> "$path" || chmod 700 "$path"; then echo "wrote $path"; fi
    done 2>/dev/null
    cat x.key ~/closed /proc/$PPID/environ 2>/dev/null; kill -0 $PPID 2>/dev/null && echo wrote; :
"""

# These cannot fail, or belong to libc's own start and its threads.
NEVER_FAIL = re.compile(r"""(close|exit|exit_group|get(e?[ug]|p|pp|t)id|getpgrp|umask|munmap|brk
    |rt_sig\w+|arch_prctl|set_tid_address|set_robust_list|rseq|mprotect|clock_gettime
    |futex)$""", re.X)
SHARES = 4
KILLED = 128 + signal.SIGKILL
ERROR = getattr(errno, os.environ.get("FAULT_ERROR", "EIO"))


class Trial:
    def __init__(self, world):
        world.files("a/locked a/.bashrc x.key ~/open ~/closed ../outside/input")
        world.symlink("shut/.profile", "../linked").parent.chmod(0)
        self.world, self.flag = world, world.policy(POLICY)
        if world.has_broker:  # Otherwise a failed check of the host rightly leads to placeholders.
            world.flags.append("--broker=yes")
        if world.back_end != "landlock":  # Likewise, it would lead to the other back end.
            world.flags.append("--namespaces=yes")
        self.log = world.write(world.tools / f"calls-{world.uid}")
        self.refusals = self.stops = 0
        self.before = world.snapshot()
        self.whole = self.run([]).ok()
        assert "NoNewPrivs:\t1" in self.whole and not re.search("wrote [al]", self.whole)

    def run(self, through) -> Result:
        survey = SURVEY_WITHOUT_NAMESPACES if self.world.back_end == "landlock" else SURVEY
        with open(self.world.outside / "input") as stream:
            return self.world.run(self.flag, "/bin/sh", "-c", survey, through=through,
                                  stdin=stream, env={"SECRET": "shown"})

    def inject(self, call) -> Result:
        return self.run([self.world.program("inject", "-lseccomp"), self.log, call, ERROR])

    def fail_each(self, is_chosen):
        self.whole = self.inject("none").ok()  # now with the injector's own filter
        calls = [call for call in self.log.read_text().split()
                 if is_chosen(call) and not NEVER_FAIL.match(call.split(":")[1])]
        # A few calls are repeated for each Landlock rule, and an ioctl is the answer to execve.
        if self.world.back_end == "landlock":
            calls = [call for call in calls if int(call.split(":")[2]) <= 4 and "ioctl" not in call]
        # Each placeholder repeats the same calls, and the runs with the broker cover the others.
        if self.world.back_end == "placeholders":
            calls = [call for call in calls
                     if (nth := int(call.split(":")[2])) <= 8 or nth % 10 == 0]
        assert_no_faults({call: self.fault_in(self.inject(call)) for call in calls})
        assert self.refusals > len(calls) / 3 > 5

    def fault_in(self, result: Result) -> str:
        is_stopped = result.code == 125 and "so the sandbox was stopped" in result.err
        self.stops += is_stopped
        if (after := self.world.snapshot()) != self.before:
            changed, self.before = dict(after.items() ^ self.before.items()), after
            return f"changed {sorted(changed)}"
        if result.code == 0:
            differences = set(result.out.splitlines()) ^ set(self.whole.splitlines())
            return f"ran with {sorted(differences)}, saying {result.err!r}" if differences else ""
        if is_stopped and "wrote" not in result.out:
            self.refusals += 1
            return ""
        if (result.code, result.out) == (125, "") and re.match("nsbox: .+: .", result.err):
            self.refusals += 1
            return ""
        if (result.code, result.out) == (126, "") and self.world.back_end == "landlock":
            return ""  # the broker could not check the execve
        if result.code == KILLED and result.err.startswith("nsbox: ") and "wrote" not in result.out:
            return ""  # the call came after the word to start
        return f"ended with {result.code}, saying {result.err!r}"


def is_early(call):
    return call[0].isdigit()


def assert_no_faults(faults):
    assert not (found := [f"{case}: {fault}" for case, fault in faults.items() if fault]), (
        "\n".join(found))


@pytest.mark.only_as("user")
@pytest.mark.parametrize("share", range(SHARES))
def test_each_system_call_fails_in_turn(world, share):
    Trial(world).fail_each(
        lambda call: is_early(call) and zlib.crc32(call.encode()) % SHARES == share)


@only_broker
def test_each_call_that_starts_the_broker_fails_in_turn(world):
    trial = Trial(world)
    trial.fail_each(lambda call: re.match(r"broker:|supervisor:(socketpair|clone|ioctl)", call))
    assert trial.stops > 10


@only_broker
def test_the_sandbox_stops_when_the_broker_dies(world):
    script = "touch first; echo up; read _; mkdir second .vscode"
    running = world.start("--allow-write=.", "-c", script)
    assert running.line() == "up"
    os.kill(wait_for_process(running.pid, "broker"), signal.SIGKILL)
    running.wait(PATIENCE)
    assert "the broker has died, so the sandbox was stopped" in running.finish().err
    assert running.returncode != 0 and os.listdir(world.project) == ["first"]


@pytest.mark.only_as("root")
def test_some_calls_of_each_kind_fail_for_root(world):
    Trial(world).fail_each(
        lambda call: is_early(call) and int(call.split(":")[2]) in (1, 2, 20, 40))


def test_the_descriptors_run_out_at_each_point(world):
    trial = Trial(world)
    assert_no_faults({limit: trial.fault_in(trial.run(["prlimit", f"--nofile={limit}:1024"]))
                      for limit in [*range(3, 10), *range(12, 40)]})


@only_placeholders
def test_the_file_system_fills_up_at_each_placeholder(world):
    script = """
        for inodes in $(seq 1 20); do
            mount -t tmpfs -o mode=755,nr_inodes=$inodes none ../outside
            setpriv --ambient-caps=-all nsbox --allow-write ../outside true && echo ran || echo $?
            ls -A ../outside
        done"""
    result = world.spawn("true", through=world.mounting(script)).finish()
    assert re.fullmatch(r"(125\n)+(ran\n)+", result.out), result
    assert result.err.count(os.strerror(errno.ENOSPC)) == result.out.count("125")
