"""A pseudo-terminal with a program on it, to be typed at as a person would."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import time

from kernel import all_processes
from world import PATIENCE, Word, World

CTRL_C, CTRL_D, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x04", "\x1a", "\x1c"


class Terminal:
    """The program leads a new session on the terminal. What is typed is not echoed."""

    def __init__(self, world: World, *words: Word, env: dict[str, str] | None = None) -> None:
        self.fd, device = os.openpty()
        os.fchown(device, world.uid, -1)
        modes = termios.tcgetattr(device)
        modes[3] = modes[3] & ~termios.ECHO | termios.NOFLSH
        termios.tcsetattr(device, termios.TCSANOW, modes)
        self.resize(24, 80)
        self.unread = ""
        self.process = world.spawn(
            *words, env={"TERM": "dumb", **(env or {})}, stdin=device, stdout=device,
            stderr=device, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        os.close(device)
        world.cleanups.callback(self.close)

    def type(self, text: str) -> None:
        os.write(self.fd, text.encode())

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def expect(self, text: str) -> str:
        """Wait for the text to be shown; return what came before it since the last call."""
        deadline = time.monotonic() + PATIENCE
        while text not in self.unread:
            shown = self.read(deadline - time.monotonic())
            assert shown, (f"expected {text!r}, but the terminal shows {self.unread[-500:]!r}\n"
                           + self.describe_session())
            self.unread += shown
        before, _, self.unread = self.unread.partition(text)
        return before

    def read(self, seconds: float) -> str:
        try:
            ready = seconds > 0 and select.select([self.fd], [], [], seconds)[0]
            return os.read(self.fd, 4096).decode(errors="replace") if ready else ""
        except OSError:  # EIO: nothing has the terminal open any more
            return ""

    def foreground(self) -> int:
        return os.tcgetpgrp(self.fd)

    def session(self) -> list[int]:
        found = []
        for pid in all_processes():
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(pid) == self.process.pid:
                    found.append(pid)
        return found

    def describe_session(self) -> str:
        columns = "pid,ppid,pgid,tpgid,stat,pending,wchan:20,args"
        return subprocess.run(["ps", "-o", columns, "--sid", str(self.process.pid)],
                              capture_output=True, text=True).stdout

    def close(self) -> None:
        """End every job too: a hangup would not reach those in the background."""
        for pid in self.session():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        os.close(self.fd)
