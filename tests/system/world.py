"""A scratch world in which one user runs nsbox. Tests get one from the `world` fixture.

    top/home        $HOME
    top/project     the working directory; relative paths start here
    top/outside     the user's too, but no policy names it
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence, TypeVar

import pytest

PYTHON = "/usr/bin/python3"
PATIENCE = int(os.environ.get("PATIENCE", "30"))  # seconds; only a failing test waits so long
CHECKOUT = Path(__file__).resolve().parents[2]

# The ways in which nsbox can enforce a policy, and the flags that choose each.
BACK_ENDS: dict[str, list[str]] = {
    "broker": [], "placeholders": ["--broker=no"], "landlock": ["--namespaces=no"]}
# A test with no `back_ends` mark runs once, with what nsbox chooses. The closest mark counts.
each_back_end = pytest.mark.back_ends("broker", "placeholders")
only_broker = pytest.mark.back_ends("broker")
only_landlock = pytest.mark.back_ends("landlock")
only_placeholders = pytest.mark.back_ends("placeholders")

Word = str | bytes | int | Path
T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return value


@dataclass
class Result:
    code: int  # minus the signal's number, if one ended the process
    out: str
    err: str

    def ok(self) -> str:
        """Assert that the run went well and said nothing on standard error; return its output."""
        assert (self.code, self.err) == (0, ""), self
        return self.out

    def fails(self, *phrases: Word) -> None:
        """Assert that the command ran and failed, with these phrases on standard error."""
        assert self.code not in (0, 125), self
        assert all(str(phrase) in self.err for phrase in phrases), self

    def refused(self, *phrases: Word) -> None:
        """Assert that nsbox ran nothing, and said why with these phrases."""
        assert (self.code, self.out) == (125, "") and self.err.startswith("nsbox: "), self
        assert all(str(phrase) in self.err for phrase in phrases), self


class Process(subprocess.Popen[str]):
    def line(self) -> str:
        """The next line of output. Reads no further, so `finish` gives the rest."""
        assert self.stdout
        return read_line(self.stdout.fileno())

    def tell(self, line: str = "") -> None:
        assert self.stdin
        self.stdin.write(line + "\n")
        self.stdin.flush()

    def finish(self, input: str | None = None, timeout: float = PATIENCE) -> Result:
        out, err = self.communicate(input, timeout)
        return Result(self.returncode, out or "", err or "")

    def end(self) -> None:
        """Kill it and its process group, if it still runs."""
        with contextlib.suppress(BrokenPipeError), self:
            if self.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.pid, signal.SIGKILL)
                self.kill()


def read_line(fd: int) -> str:
    """One line without its end; what there is, if the stream ends first."""
    line = b""
    while select.select([fd], [], [], PATIENCE)[0]:
        if (byte := os.read(fd, 1)) in (b"", b"\n"):
            return os.fsdecode(line)
        line += byte
    raise AssertionError(f"gave up waiting for the rest of {line!r}")


class World:
    def __init__(self, top: Path, tools: Path, uid: int, gid: int, back_end: str) -> None:
        self.top, self.tools, self.uid, self.gid = top, tools, uid, gid
        self.is_root = uid == 0
        self.nsbox = tools / "nsbox"
        self.back_end, self.has_broker = back_end, back_end != "placeholders"
        self.flags = list(BACK_ENDS[back_end])  # for every run of nsbox
        self.project = top / "project"
        self.home = self.mkdir(top / "home")
        self.outside = self.mkdir(top / "outside")
        self.mkdir(self.project)
        self.own(top).chmod(0o755)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{tools / back_end}:{tools}:/usr/bin:/bin:/usr/sbin:/sbin",
            "LC_ALL": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "test@example.org" for role in ("AUTHOR", "COMMITTER")},
        }
        self.cleanups = contextlib.ExitStack()
        self.cleanups.callback(remove_tree, top)

    # Files. Everything that these create belongs to the user, including parent directories.

    def path(self, name: str | Path) -> Path:
        return self.home / str(name)[2:] if str(name).startswith("~/") else self.project / name

    def own(self, path: Path) -> Path:
        os.lchown(path, self.uid, self.gid)
        return path

    def mkdir(self, name: str | Path) -> Path:
        path = self.path(name)
        if not path.is_dir():
            self.mkdir(path.parent)
            path.mkdir()
            self.own(path)
        return path

    def write(self, name: str | Path, content: str | bytes = "", mode: int = 0o644) -> Path:
        path = self.path(name)
        self.mkdir(path.parent)
        path.write_bytes(os.fsencode(content))
        self.own(path).chmod(mode)
        return path

    def files(self, names: str) -> None:
        """Make each of these files, with its name as its content; with a final /, a directory."""
        for name in names.split():
            if name.endswith("/"):
                self.mkdir(name)
            else:
                self.write(name, name)

    def symlink(self, name: str | Path, target: str | Path) -> Path:
        path = self.path(name)
        self.mkdir(path.parent)
        path.symlink_to(target)
        return self.own(path)

    def read(self, name: str | Path) -> str:
        return self.path(name).read_text()

    def policy(self, text: str, name: str = "policy.ini") -> str:
        """Write a policy file beside the project; return the flag that loads it."""
        return f"--conf={self.write(self.top / name, textwrap.dedent(text))}"

    def snapshot(self) -> dict[str, tuple[int, bytes]]:
        """The mode and content of everything in the world, to compare before and after."""
        return {
            str(path.relative_to(self.top)): (path.lstat().st_mode, content_of(path))
            for directory, directories, files in os.walk(self.top)
            for path in (Path(directory, name) for name in directories + files)
        }

    def program(self, name: str, *cflags: str) -> Path:
        """Build tests/system/programs/NAME.c, once, where the user can run it."""
        program = self.tools / (name + "".join(cflags))
        if not program.exists():
            source = Path(__file__).parent / "programs" / f"{name}.c"
            flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-Wall", "-Werror", f"-I{CHECKOUT}"]
            subprocess.run(["cc", *flags, "-o", program, source, *cflags], check=True)
        return program

    # Processes. `options` are Popen's, but `env` adds to the world's environment. `through` is a
    # command that runs the rest of its arguments, such as ["unshare", "-rn"].

    def spawn(self, *words: Word, through: Sequence[Word] = (), **options: Any) -> Process:
        """Start any program as the user, in a session of its own. It ends with the test."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.project, "start_new_session": True, **pipes, **options}
        options["env"] = self.env | options.get("env", {})
        if self.uid != os.getuid():
            options = {"user": self.uid, "group": self.gid, "extra_groups": [], **options}
        argv = [os.fsdecode(w) if isinstance(w, bytes) else str(w) for w in (*through, *words)]
        process = Process(argv, encoding="utf-8", errors="surrogateescape", **options)
        self.cleanups.callback(process.end)
        return process

    def start(self, *words: Word, **options: Any) -> Process:
        """Start nsbox with these arguments."""
        return self.spawn(self.nsbox, *self.flags, *words, **options)

    def run(self, *words: Word, input: str | None = None, timeout: float = PATIENCE,
            **options: Any) -> Result:
        """Run nsbox with these arguments, to its end."""
        return self.start(*words, **options).finish(input, timeout)

    def sh(self, script: str, *flags: Word, **options: Any) -> Result:
        """Run shell text in the sandbox. It stops at the first command that fails."""
        return self.run(*flags, "--", "sh", "-ec", textwrap.dedent(script), **options)

    def python(self, code: str, *flags: Word, **options: Any) -> Result:
        """Run Python text in the sandbox."""
        return self.run(*flags, "--", PYTHON, "-ISc", textwrap.dedent(code), **options)

    def host(self, script: str, input: str | None = None, **options: Any) -> Result:
        """Run shell text as the user, outside the sandbox. `nsbox` is on its PATH."""
        return self.spawn("sh", "-ec", textwrap.dedent(script), **options).finish(input)

    def mounting(self, script: str) -> list[Word]:
        """A `through` that runs shell text with the right to mount, in a namespace of its own."""
        enter = [] if self.is_root else ["--map-current-user", "--keep-caps"]
        drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
        return ["unshare", "--mount", *enter, "sh", "-ec", f'{script}\nexec "$@"', "sh", *drop]


def content_of(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    return path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else b""


def remove_tree(top: Path) -> None:
    shutil.rmtree(top, ignore_errors=True)
    if top.exists():  # a test took permissions away, or made a tree too deep for rmtree
        subprocess.run(["chmod", "-Rf", "u+rwx", top])
        subprocess.run(["rm", "-rf", top], check=True)
