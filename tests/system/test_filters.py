"""The seccomp filters in a real sandbox. tests/unit/test_filters.c tries every value."""

import signal
from socket import (AF_INET, AF_NETLINK, AF_PACKET, AF_UNIX, AF_VSOCK, SOCK_CLOEXEC, SOCK_DGRAM,
                    SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM)
from termios import TIOCGWINSZ, TIOCLINUX, TIOCSTI

import pytest

import calls
from calls import each_abi, only_x86

NEWNS, NEWUSER, THREAD, FILES = 0x20000, 0x10000000, 0x10000, 0x400
UPPER = 1 << 32
CLOSED = 999


def check(world, abi, expected, *flags):
    output = world.sh(calls.script(world, abi, list(expected)), *flags).ok()
    assert dict(zip(expected, calls.outcomes(output))) == expected


@each_abi
def test_sockets(world, abi):
    check(world, abi, {
        ("socket", AF_INET, SOCK_STREAM): "ok",
        ("socket", AF_INET | UPPER, SOCK_DGRAM): "ok",
        ("socket", AF_NETLINK, SOCK_RAW): "ok",
        ("socket", AF_UNIX, SOCK_STREAM): "EPERM",
        ("socket", AF_UNIX | UPPER, SOCK_STREAM): "EPERM",
        ("socket", AF_VSOCK, SOCK_STREAM): "EPERM",
        ("socketpair", AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, "@"): "ok",
        ("socketpair", AF_UNIX, SOCK_SEQPACKET, 0, "@"): "ok",
        ("socketpair", AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, "@"): "EPERM",
        ("socketpair", AF_UNIX, SOCK_RAW | UPPER, 0, "@"): "EPERM",
        ("io_uring_setup", 0, 0): "EPERM",
        ("io_uring_enter", CLOSED): "EPERM",
        ("io_uring_register", CLOSED): "EPERM",
    })


@each_abi
def test_all_opens_unix_sockets_and_nothing_else(world, abi):
    check(world, abi, {
        ("socket", AF_UNIX, SOCK_STREAM): "ok",
        ("socketpair", AF_UNIX, SOCK_DGRAM, 0, "@"): "ok",
        ("socket", AF_VSOCK, SOCK_STREAM): "EPERM",
        ("socket", AF_PACKET, SOCK_RAW): "EPERM",
        ("io_uring_setup", 0, 0): "EPERM",
    }, "--unix-sockets=all")


@each_abi
def test_namespaces(world, abi):
    """The arguments are ones that the kernel itself would refuse, with another error."""
    always = ["setns", "mount", "umount2", "pivot_root", "open_tree", "open_tree_attr",
              "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr", "add_key",
              "request_key", "keyctl"]
    check(world, abi, {
        **{(name, CLOSED, CLOSED): "EPERM" for name in always},
        ("unshare", FILES): "ok",
        ("unshare", NEWUSER | 1): "EPERM",
        ("unshare", NEWNS | 1): "EPERM",
        ("clone", THREAD): "EINVAL",
        ("clone", THREAD | NEWUSER): "EPERM",
        ("clone", THREAD | NEWNS): "EPERM",
        ("clone3", 0, 0): "ENOSYS",
        ("ioctl", CLOSED, TIOCGWINSZ): "EBADF",
        ("ioctl", CLOSED, TIOCSTI): "EPERM",
        ("ioctl", CLOSED, TIOCSTI | UPPER): "EPERM",
        ("ioctl", CLOSED, TIOCLINUX): "EPERM",
    })


# With these arguments the kernel's own answer is never EPERM, whatever its settings.
RARE_CALLS = [("quotactl_fd", CLOSED), ("pidfd_getfd", CLOSED), ("process_madvise", CLOSED),
              ("quotactl", 0xff), ("perf_event_open", 0, 0, 0, 0, 1 << 30)]
RARE_NAMES = "quotactl_fd, pidfd_getfd, process_madvise, quotactl, perf_event_open"


@each_abi
def test_allow_syscalls_opens_just_the_named_calls(world, abi):
    others = [("bpf", CLOSED), ("userfaultfd", 1), ("fanotify_init", 0x200), ("syslog", 10)]
    check(world, abi, dict.fromkeys(RARE_CALLS + others, "EPERM"))
    flag = world.policy(f"[process]\nallow_syscalls = {RARE_NAMES}")
    seen = calls.outcomes(world.sh(calls.script(world, abi, RARE_CALLS), flag).ok())
    assert seen == calls.outcomes(world.host(calls.script(world, abi, RARE_CALLS)).ok())
    assert "EPERM" not in seen
    check(world, abi, dict.fromkeys(others + [("keyctl", CLOSED)], "EPERM"), flag)
    assert "allowed system call: quotactl\n" in world.run(flag, "--plan").ok()


@pytest.mark.only_as("user")
@pytest.mark.parametrize("name, cause", [
    *((name, "depends on") for name in "mount unshare clone3 io_uring_setup keyctl ioctl socket "
                                       "open_by_handle_at".split()),
    ("perf_event", "perf_event_open"),
    ("321", "not one of the calls"),
])
def test_allow_syscalls_breaks_no_promise(world, name, cause):
    flag = world.policy(f"[process]\nallow_syscalls = bpf, {name}\n")
    world.sh("true", flag).refused("policy.ini:2", name, cause)


@each_abi
def test_requests_that_pass_beneath_the_mounts(world, abi):
    snapshot, send, send_32, bcachefs_subvolume = 0x50009417, 0x40489426, 0x40449426, 0x4020bc10
    bulkstat, bulkstat_32, reflink, subvolume = 0xc0205865, 0xc0105865, 0x40049409, 0x5000940e
    refused = [snapshot, send, send_32, bcachefs_subvolume, bulkstat, bulkstat_32]
    check(world, abi, {
        **{("ioctl", CLOSED, request): "EPERM" for request in refused},
        ("ioctl", CLOSED, reflink): "EBADF",
        ("ioctl", CLOSED, subvolume): "EBADF",
    })


@pytest.mark.only_as("root")
def test_a_btrfs_snapshot_shows_no_hidden_file(world):
    """Root mounts the image, and an ordinary user owns the subvolumes."""
    world.host("truncate -s 128M ../image; mkfs.btrfs -q ../image >/dev/null; mkdir disk").ok()
    if world.host("unshare --mount mount -o loop ../image disk").code:
        pytest.skip("needs a loop device and a kernel with btrfs")
    world.write("script", """
        btrfs -q subvolume create work
        btrfs -q subvolume create work/old
        cd work
        echo key >secret; echo text >file; echo kept >old/file
        try='btrfs -q subvolume snapshot . copy && cat copy/secret
             btrfs -q subvolume delete old || cat old/file'
        nsbox --allow-write=. --deny-read=secret --deny-write=old/file -- sh -c "$try
            cp --reflink=always file twin && cat twin
            btrfs -q subvolume create .vscode && echo reserved"
        nsbox --allow-write=. --broker=no -c "btrfs -q subvolume create a && rmdir a && echo made"
        echo outside
        sh -c "$try"
    """)
    mount = "mount -o loop,user_subvol_rm_allowed ../image disk; chown 4242:4242 disk; cd disk"
    result = world.spawn("setpriv", "--reuid=4242", "--regid=4242", "--clear-groups",
                         "sh", "../script", through=world.mounting(mount)).finish()
    assert result.out.split() == ["kept", "text", "made", "outside", "key"], result
    assert "Operation not permitted" in result.err


@only_x86
def test_socketcall_makes_no_socket_but_does_the_rest(world):
    socket, listen, socketpair = 1, 4, 8
    check(world, "i386", {
        ("socketcall", socket, f"@{AF_UNIX:d},{SOCK_STREAM:d},0"): "EPERM",
        ("socketcall", socket, f"@{AF_VSOCK:d},{SOCK_STREAM:d},0"): "EPERM",
        ("socketcall", socketpair, f"@{AF_UNIX:d},{SOCK_DGRAM:d},0,0"): "EPERM",
        ("socketcall", listen, f"@{CLOSED},1"): "EBADF",
    })


@only_x86
def test_x32_is_killed(world):
    getpid = calls.numbers("native")["getpid"]
    world.run(world.program("call"), getpid).ok()
    assert world.run(world.program("call"), getpid | 0x40000000).code == -signal.SIGSYS


@each_abi
def test_nesting_allows_user_namespaces_and_no_mounts(world, abi):
    check(world, abi, {
        ("unshare", NEWUSER): "ok",
        ("unshare", NEWUSER | NEWNS): "EPERM",
        ("clone", NEWUSER | NEWNS | THREAD): "EPERM",
        **{(name, CLOSED, CLOSED): "EPERM" for name in ["setns", "mount", "open_tree", "bpf"]},
    }, "--allow-nested-user-namespaces")


@pytest.mark.only_as("user")  # Mapping root's id needs CAP_SETFCAP, which the command never has.
def test_the_rules_hold_for_the_root_of_a_nested_namespace(world):
    world.files("key secret/key locked/key .env .git/config")
    world.path("locked").chmod(0)
    world.cleanups.callback(world.path("locked").chmod, 0o700)
    script = """set +e; id -u; echo new > new
        cat key secret/key locked/key; umount secret; mv secret moved; chroot . true
        echo changed | tee .env .git/config ../outside/new > /dev/null; ls secret"""
    rules = ["--allow-write=.", "--deny-write=.env", "--deny-read=key", "--deny-read=secret",
             "--deny-read=locked/key", "--allow-nested-user-namespaces", "--"]
    assert world.run(*rules, "unshare", "-Urnpf", "sh", "-c", script).out == "0\n"
    assert [world.read(name) for name in ("new", ".env", ".git/config")] == [
        "new\n", ".env", ".git/config"]
    assert world.path("secret/key").exists() and not list(world.outside.iterdir())
