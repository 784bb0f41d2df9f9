"""/dev, /proc, TMPDIR and the files behind the standard streams."""

import os

import pytest

from inside import Inside, expect_inside
from kernel import needs_landlock, without
from terminal import Terminal


def test_dev_is_minimal_and_works(world):
    names = set(world.sh("ls /dev").ok().split())
    needed = set("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero".split())
    assert needed <= names <= needed | {"console", "core", "mqueue", "tmp"}
    assert world.sh("echo x > /dev/null; head -c3 /dev/urandom | wc -c").ok() == "3\n"
    expect_inside(world, "", "create /dev/new EROFS \n chmod /dev/null refused")


def test_shm_and_pts_are_private(world):
    Terminal(world, "cat")
    first = Inside(world)
    first.expect("create /dev/shm/first ok \n list /dev/pts [ptmx]")
    expect_inside(world, "", "stat /dev/shm/first ENOENT")
    assert world.python("import os; print(os.ttyname(os.openpty()[1]))").ok() == "/dev/pts/0\n"


@pytest.mark.only_as("root")
def test_only_a_listed_device_opens(world):
    zero = os.stat("/dev/zero")
    for name in "listed", "other":
        os.mknod(world.path(name), zero.st_mode, zero.st_rdev)
    expect_inside(world, "--devices listed --allow-write .",
                  "read listed ok \n write listed ok \n read other EACCES")


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="there is no /dev/fuse to pass")
def test_a_device_in_dev_is_there_only_if_listed(world):
    expect_inside(world, "--devices /dev/fus?", "stat /dev/fuse ok")
    expect_inside(world, "", "stat /dev/fuse ENOENT")


@pytest.mark.parametrize("flags", [[], ["--tmpfs=/tmp"], ["--deny-read=../outside"]], ids=str)
@pytest.mark.parametrize("callers", [None, "../outside", "/absent", ""])
def test_tmpdir_is_writable_and_private(world, flags, callers):
    env = {} if callers is None else {"TMPDIR": callers and str(world.path(callers).resolve())}
    script = 'cd "${TMPDIR:?}"; ls -A; mkdir a; touch b; ln b a/b; mv b a/c'
    before = world.snapshot()
    assert [world.sh(script, *flags, env=env).ok() for _ in range(2)] == ["", ""]
    assert world.snapshot() == before


def test_the_callers_tmpdir_is_kept_if_the_policy_makes_it_writable(world):
    world.sh('touch "$TMPDIR/made"', "--allow-write", world.outside,
             env={"TMPDIR": str(world.outside)}).ok()
    assert (world.outside / "made").exists()


def test_proc_shows_only_the_sandbox(world):
    assert world.sh("echo /proc/[0-9]*").ok() == "/proc/1 /proc/3\n"


@pytest.mark.parametrize("flags", [[], ["--allow-write=/proc"], ["--proc=host"]], ids=str)
def test_the_host_wide_knobs_are_read_only(world, flags):
    # Only asks for the right; nothing is written.
    result = world.sh("find /proc/ /sys/kernel -path '/proc/[0-9]*' -prune -o -type f -writable "
                      "-print 2>/dev/null | grep -v ^/proc/pressure/ || true", *flags)
    assert result.ok() == ""


def test_proc_can_be_empty_or_the_hosts(world):
    assert world.sh("ls -A /proc", "--proc=none").ok() == ""
    world.sh(f"test -d /proc/{os.getpid()}", "--proc=host").ok()


@pytest.mark.parametrize("proc", ["fresh", "host"])
def test_proc_leads_to_no_other_view_of_the_files(world, proc):
    world.files("secret")
    neighbour = world.spawn("cat")
    for pid in 1, "self", neighbour.pid:
        expect_inside(world, f"--proc {proc} --deny-read secret", f"""
            read /proc/{pid}/cwd/secret                     refused
            create /proc/{pid}/root{world.project}/new      refused""")


@needs_landlock
@pytest.mark.parametrize("act", ["echo changed >> /proc/self/fd/0", "truncate -s0 /dev/stdin"])
def test_standard_input_cannot_be_reopened_for_writing(world, act):
    file = world.write(world.outside / "input", "as it was")
    with file.open() as stream:
        world.sh(act, "--allow-write=.", stdin=stream).fails("Permission denied")
    assert file.read_text() == "as it was"


@pytest.mark.parametrize("name", [".env", ".bashrc"])
def test_a_denied_file_as_standard_input_cannot_be_reopened_for_writing(world, name):
    with world.write(name, "as it was").open() as stream:
        result = world.sh("cat; echo changed > /dev/stdin", "--allow-write=.", "--deny-write=.env",
                          stdin=stream)
    assert result.code != 0 and result.out == world.read(name) == "as it was"


@pytest.mark.parametrize("flags", ["--tmpfs=sub", "--deny-read=sub --allow-read=sub/file"])
def test_nor_can_any_other_unwritable_file_in_a_writable_directory(world, flags):
    script = "nsbox --allow-write=. {} -c 'cat; echo more >> /dev/stdin' < sub/file"
    world.write("sub/file", "text\n")
    world.host(script.format(flags)).fails("Read-only")
    assert world.host(script.format("")).ok() == "text\n"
    assert world.read("sub/file") == "text\nmore\n"


@pytest.mark.only_as("user")
def test_the_null_device_can_be_touched(world):
    world.sh("touch /dev/null").ok()


def test_the_null_device_as_a_stream_works_and_cannot_be_changed(world):
    script = 'read -r x || echo lost; chmod "$(stat -Lc %a /dev/stdin)" /dev/stdin'
    result = world.host(f"nsbox sh -ec '{script}' < /dev/null > /dev/null")
    assert result.out == ""
    result.fails("Read-only" if world.is_root else "not permitted")


def test_a_kept_directory_does_not_lead_around_a_mask(world):
    world.write(world.outside / "open", "open\n")
    world.write(world.outside / "key", "key\n")
    script = "exec 5< ../outside; nsbox --keep-fds 5 {} -c 'cd /proc/self/fd/5; cat open key'"
    assert world.host(script.format("")).ok() == "open\nkey\n"
    result = world.host(script.format("--deny-read ../outside/key"))
    assert (result.code, result.out) == (1, "open\n")
    world.host(script.format("--deny-read ../outside")).refused("descriptor 5")


@pytest.mark.parametrize("landlock", [True, False])
def test_dev_stderr_works_on_a_log_file_and_a_terminal(world, landlock):
    through = [] if landlock else without(world, "landlock_create_ruleset")
    words = *through, world.nsbox, "-c", "echo hello > /dev/stderr"
    log = world.write(world.outside / "log")
    with log.open("a") as stream:
        world.spawn(*words, stderr=stream).finish().ok()
    assert log.read_text() == "hello\n"
    Terminal(world, *words).expect("hello")


@pytest.mark.parametrize("stream", [0, 1, 2])
def test_a_directory_as_a_standard_stream_is_refused(world, stream):
    assert world.host(f"nsbox --allow-write . touch ran {stream}< ../outside").code == 125
    assert not list(world.project.iterdir())
    world.host(f"nsbox --allow-write . touch ran {stream}< /dev/null").ok()


def test_closed_standard_streams_stay_closed(world):
    script = "for fd in 0 1 2; do test -e /proc/$$/fd/$fd && exit 1; done; exit 7"
    assert world.host(f"nsbox --allow-write . -c '{script}' <&- >&- 2>&-").code == 7
