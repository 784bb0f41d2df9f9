"""The seccomp filters in a real sandbox. tests/unit/test_filters.c tries every value."""

import signal
from socket import (AF_INET, AF_NETLINK, AF_PACKET, AF_UNIX, AF_VSOCK, SOCK_CLOEXEC, SOCK_DGRAM,
                    SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM)
from termios import TIOCGWINSZ, TIOCLINUX, TIOCSTI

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
