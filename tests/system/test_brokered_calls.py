"""A call that the broker makes means what it means with no sandbox."""

import os
import signal
from subprocess import PIPE

import pytest

import calls
from fuse import fuse, stalled
from kernel import is_stopped, processes_in, read_proc, wait_for_process
from snippets import python
from terminal import CTRL_C, CTRL_Z, Terminal
from world import CHECKOUT, Process, wait_until

DIFFERENTIAL = os.environ.get("NSBOX_DIFFERENTIAL", CHECKOUT / "build/differential")

pytestmark = pytest.mark.only_as("user")


@pytest.fixture(params=["writes", "reads"])
def box(world, request):
    """A world whose sandboxes have the broker. A hidden file makes it take the reads too."""
    world.write("secret")
    world.flags += ["--allow-write=.", "--broker=yes"]
    world.flags += ["--deny-read=secret"] if request.param == "reads" else []
    return world


def expect_as_outside(box, code, expected, *flags):
    """The code prints the same with no sandbox, in another directory."""
    assert box.spawn(*python(code), cwd=box.outside).finish().ok().split() == expected.split()
    assert box.run(*flags, "--", *python(code)).ok().split() == expected.split()


def broker_waits_in(process, function):
    broker = wait_for_process(process.pid, "broker")
    return any(function in read_proc(broker, f"task/{thread}/wchan")
               for thread in os.listdir(f"/proc/{broker}/task"))


# Sequence 5 moves an unsearchable directory, which the git guard can check only with namespaces.
@pytest.mark.parametrize("first, flags", [("1", []), ("1", ["--deny-read=secret"]),
                                          ("1", ["--violations"]), ("6", ["--namespaces=no"])],
                         ids=str)
def test_random_calls_give_the_kernels_results(tools, first, flags):
    count = 41 - int(first)
    words = [DIFFERENTIAL, first, str(count), tools / "nsbox", "--broker=yes", *flags]
    with Process(words, stdout=PIPE, stderr=PIPE, text=True) as process:
        result = process.finish(timeout=120)
    assert result.code == 0, result.out + result.err
    assert result.out == f"{250 * count} calls, 0 sequences differ\n"


@pytest.mark.parametrize("flags", ["os.O_RDONLY", "os.O_WRONLY"])
def test_a_signal_ends_or_restarts_the_open_of_a_fifo(box, flags):
    expect_as_outside(box, f"""
        os.mkfifo("fifo")
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        print(open_once(b"fifo", {flags}))

        signal.siginterrupt(signal.SIGALRM, False)
        woken, waker = os.pipe2(os.O_NONBLOCK)
        os.set_blocking(woken, True)
        signal.set_wakeup_fd(waker)
        if not os.fork():  # The other end comes only once handlers have run during the wait.
            for _ in range(3):
                os.read(woken, 1)
            os.open("fifo", {flags} ^ os.O_WRONLY)
            os._exit(0)
        print(open_once(b"fifo", {flags}))
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.wait()
        """, "EINTR ok")


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_killed_open_leaves_no_end_of_the_fifo_behind(box, name):
    """The broker needs a moment to notice. To look ends its open, so each look has a new FIFO."""
    expect_as_outside(box, f"""
        for pause in 0.1, 0.5, 2, 10:
            os.mkfifo(fifo := f"fifo-{{pause}}")
            if not (child := os.fork()):
                os.open(fifo, os.O_RDONLY)
            time.sleep(0.1)
            os.kill(child, signal.{name})
            ended_by = signal.Signals(os.wait()[1]).name
            time.sleep(pause)
            if (seen := open_once(fifo.encode(), os.O_WRONLY | os.O_NONBLOCK)) != "ok":
                break
        print(ended_by, seen)
        """, f"{name} ENXIO")


@pytest.mark.parametrize("opener", ["main", "other"])
def test_a_process_stops_and_continues_in_the_open_of_a_fifo(box, opener):
    expect_as_outside(box, f"""
        os.mkfifo("fifo")
        if not (child := os.fork()):
            thread = threading.Thread(target=lambda: print(open_once(b"fifo", os.O_WRONLY)))
            thread.run() if "{opener}" == "main" else thread.start()
            sys.exit()
        time.sleep(0.1)
        os.kill(child, signal.SIGSTOP)
        print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
        os.kill(child, signal.SIGCONT)
        os.open("fifo", os.O_RDONLY)
        os.wait()
        """, "True ok")


def test_a_signal_that_another_thread_takes_leaves_the_open_waiting(box):
    expect_as_outside(box, """
        os.mkfifo("fifo")
        signal.signal(signal.SIGALRM, lambda *_: None)
        thread = threading.Thread(target=lambda: print(open_once(b"fifo", os.O_WRONLY)))
        thread.start()
        time.sleep(0.05)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        print(open_once(b"fifo", os.O_WRONLY))
        signal.setitimer(signal.ITIMER_REAL, 0)
        time.sleep(0.05)
        os.open("fifo", os.O_RDONLY)
        """, "EINTR ok")


def test_sigchld_reaches_the_thread_that_forked(box):
    """There are several children, since the first ones may end before the open begins."""
    expect_as_outside(box, """
        os.mkfifo("never"), os.mkfifo("done")
        signal.signal(signal.SIGCHLD, lambda *_: None)
        def fork_and_open():
            children = [os.fork() or os._exit(time.sleep(delay) or 0) for delay in (20, 2, 0.1)]
            print(open_once(b"never", os.O_WRONLY))
            for child in children:
                os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
            os.open("done", os.O_RDONLY)
        threading.Thread(target=fork_and_open).start()
        print(outcome(os.open, "done", os.O_WRONLY))
        """, "EINTR ok")


def test_ctrl_z_and_ctrl_c_reach_the_open_of_a_fifo(box):
    script = "mkfifo fifo; echo up$((1)); echo x > fifo"
    terminal = Terminal(box, "bash", "--norc", "-i", env={"PS1": "ready> "})
    terminal.type(f"nsbox {' '.join(box.flags)} -c '{script}'\n")
    terminal.expect("up1")
    terminal.read(0.1)
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    terminal.type("fg; echo status $?\n")
    wait_until(lambda: not any(map(is_stopped, processes_in(box))), "it runs again")
    assert box.host("cat fifo").ok() == "x\n"
    terminal.expect("status 0")
    terminal.type(f"nsbox {' '.join(box.flags)} -c 'echo up$((2)); echo x > fifo'\n")
    terminal.expect("up2")
    terminal.read(0.1)
    terminal.type(CTRL_C)
    terminal.expect("ready> ")


OTHER_CALLS = """
    os.umask(0o077)
    os.makedirs("new/.git")
    open("new/file", "w").close()
    os.rename("new", "newer")
    print("done")
    """


def test_waiting_for_many_fifos_delays_no_other_call(box):
    expect_as_outside(box, """
    os.mkfifo("fifo")
    for _ in range(50):
        threading.Thread(target=open_once, args=(b"fifo", os.O_WRONLY), daemon=True).start()
    time.sleep(0.1)
    """ + OTHER_CALLS, "done")


@pytest.mark.only_as("root")
def test_a_mount_that_does_not_answer_delays_no_other_call(box):
    process = box.start("--", *python("""
    print(outcome(os.mkfifo, "slow/first"))
    input()
    threading.Thread(target=lambda: print(outcome(os.mkfifo, "slow/second"))).start()
    input()
    """ + OTHER_CALLS), **fuse(box, "plain", "slow"))
    assert process.line() == "ok"
    with stalled(process):
        process.tell()
        wait_until(lambda: broker_waits_in(process, "request"), "the broker waits for the mount")
        process.tell()
        assert process.line() == "done"
    assert process.finish().ok() == "ok\n"


def test_leases_are_granted_and_broken(box):
    expect_as_outside(box, """
        open("file", "w").close()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
        held = os.open("file", os.O_RDONLY)
        print(outcome(fcntl.fcntl, held, fcntl.F_SETLEASE, fcntl.F_RDLCK))
        thread = threading.Thread(target=lambda: print(open_once(b"file", os.O_WRONLY)))
        thread.start()
        signal.sigwait([signal.SIGIO])
        print(open_once(b"file", os.O_WRONLY | os.O_NONBLOCK), outcome(os.mkdir, "meanwhile"))
        print(thread.is_alive())
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        """, "ok EAGAIN ok True ok")


def test_dev_stdout_is_the_callers_own(box):
    assert box.sh("""
        (echo pipe > /dev/stdout) | cat
        (echo file > /dev/stdout; echo more >> /proc/self/fd/1) > out
        cat /dev/stdin < out
        echo piped | cat /dev/fd/0
        (echo error > /dev/stderr) 2>&1 | cat""").ok().split() == [
            "pipe", "file", "more", "piped", "error"]
    log = box.write("../outside/log")
    with log.open("w") as file:
        box.sh("echo handed over > /dev/stdout", stdout=file).ok()
    assert log.read_text() == "handed over\n"


def test_dev_tty_is_the_callers_own(box):
    code = """
        import pty
        open("/dev/tty", "w").write("outer" + "\\n")
        child, master = pty.fork()
        if not child:
            open("/dev/tty", "w").write("inner")
            os._exit(0)
        print("got", os.read(master, 5).decode())
        if not os.fork():
            os.setsid()
            print("alone", open_once(b"/dev/tty", os.O_RDWR))
        input()
        """
    terminal = Terminal(box, box.nsbox, *box.flags, "--", *python(code))
    for text in "outer", "got inner", "alone ENXIO":
        terminal.expect(text)


@calls.only_x86
def test_32_bit_calls(box):
    here = calls.HERE
    table = [("mkdir", "d", 0o700), ("creat", "d/a", 0o600), ("truncate64", "d/a", 5, 1),
             ("openat", here, "d/b", os.O_CREAT, 0o600), ("truncate", "d/b", 7),
             ("link", "d/b", "d/c"), ("renameat2", here, "d/c", here, "d/e", 1),
             ("symlink", "a", "d/f"), ("unlink", "d/e"),
             ("truncate", "d/b", 2**32 - 1), ("mkdir", 1, 0), ("open", "d/a", os.O_WRONLY),
             ("open", "d/a", os.O_WRONLY | 0o100000), ("mkdir", ".vscode", 0o700)]
    script = calls.script(box, "i386", table)
    assert calls.outcomes(box.run("-c", script).ok()) == [
        *["ok"] * 9, "EINVAL", "EFAULT", "EOVERFLOW", "ok", "EROFS"]
    assert {path.name: path.lstat().st_size for path in box.path("d").iterdir()} == {
        "a": 2**32 + 5, "b": 7, "f": 1}


@pytest.mark.parametrize("dumpable", [0, 1])
def test_each_thread_has_its_own_directory_umask_and_descriptors(box, dumpable):
    expect_as_outside(box, f"""
        libc.prctl(4, {dumpable})  # PR_SET_DUMPABLE
        wrong = []

        def work(mask):
            libc.unshare(0x600)  # CLONE_FS | CLONE_FILES
            os.mkdir(str(mask))
            os.chdir(str(mask))
            os.umask(mask)
            here = os.open(".", os.O_PATH)
            for name in map(str, range(50)):
                os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o777, dir_fd=here))
                os.mkdir(f"/proc/thread-self/cwd/d{{name}}")
            socket.socket(socket.AF_UNIX).bind("socket")
            modes = [os.stat(name).st_mode & 0o777 for name in os.listdir()]
            wrong.extend(mode for mode in modes if mode != 0o777 - mask)

        threads = [threading.Thread(target=work, args=[mask]) for mask in (0, 2, 0o22, 0o77)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print(len(wrong), len(os.listdir("2")))
        """, "0 101", "--unix-sockets=all")


def test_an_open_with_no_free_descriptor_changes_nothing(box):
    expect_as_outside(box, """
        with open("old", "w") as file:
            file.write("kept")
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        print(open_once(b"old", os.O_RDONLY), open_once(b"old", os.O_WRONLY | os.O_TRUNC))
        print(open_once(b"new", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        print(os.stat("old").st_size, outcome(os.stat, "new"))
        """, "EMFILE EMFILE EMFILE 4 ENOENT")


def test_truncate_obeys_the_callers_file_size_limit(box):
    expect_as_outside(box, """
        open("file", "w").close()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(outcome(os.truncate, "file", 100), outcome(os.truncate, "file", 101))
        print(os.stat("file").st_size, signal.SIGXFSZ in signal.sigpending())
        """, "ok EFBIG 100 True")


def test_a_program_runs_as_soon_as_it_is_written(box):
    loop = "for i in $(seq 60); do cat /bin/true > $0$i; chmod +x $0$i; ./$0$i || exit; done"
    box.sh(f"for name in a b c d; do sh -c '{loop}' $name & done; wait").ok()
    assert len(list(box.project.glob("[a-d]*"))) == 240


def test_paths_start_at_the_root_that_a_nested_namespace_has_chosen(box):
    expect_as_outside(box, """
        os.makedirs("root/sub")
        os.symlink("/sub", "root/link")
        top = os.open(".", os.O_PATH)
        assert libc.unshare(0x10000000) == 0  # CLONE_NEWUSER
        os.chroot("root")
        os.chdir("/")
        print(*[outcome(os.mkdir, path) for path in ("/a", "../../b", "link/c", "/link/../../d")])
        print(outcome(os.mkdir, "/proc/self/cwd/e"))
        os.fchdir(top)
        print(*sorted(os.listdir("root")), *os.listdir("root/sub"))
        """, "ok ok ok ok ENOENT a b d link sub c", "--allow-nested-user-namespaces")


def test_the_sandbox_stops_when_the_broker_dies(box):
    process = box.start("-c", "touch file; echo up; sleep 100")
    assert process.line() == "up"
    os.kill(wait_for_process(process.pid, "broker"), signal.SIGKILL)
    result = process.finish()
    assert result.code == 125 and "the broker has died" in result.err
    wait_until(lambda: not processes_in(box), "no process is left")


def test_the_hosts_proc_does_not_lead_into_the_broker(box):
    process = box.start("--proc=host", "--", *python("""
        print(open_once(b"file", os.O_CREAT | os.O_WRONLY))
        for directory in input().split():
            for name in "mem", "environ", "fd/3", "cwd/file", f"root{os.getcwd()}/file":
                for flags in os.O_RDONLY, os.O_RDWR:
                    print(open_once(f"{directory}/{name}".encode(), flags))
        """))
    assert process.line() == "ok"
    pid = wait_for_process(process.pid, "broker")
    thread = max(map(int, os.listdir(f"/proc/{pid}/task")))
    process.tell(f"/proc/{pid} /proc/{thread} /proc/{pid}/task/{thread}")
    outcomes = process.finish().ok().split()
    assert len(outcomes) == 30 and "ok" not in outcomes
