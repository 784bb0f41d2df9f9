"""Shells in a container or a virtual machine whose files are busybox and nsbox."""

import contextlib
import errno
import json
import os
import re
import select
import shlex
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator

from world import CHECKOUT, PATIENCE, Result

HERE = Path(__file__).parent
GUEST_PATIENCE = 4 * PATIENCE  # an emulated machine boots in silence, and slowly under load
MARK = "--- the guest says"
# Takes each line as an escaped command, and sends back its output, its status and its errors.
# A subshell does that, since process 1 gets SIGCHLD for orphans, which makes `read` lose its input.
SERVE = (
    f"echo; echo '{MARK}'; (while read -r line; do"
    ' { errors=$(eval "$(printf %b "$line")" 2>&1 >&3 3>&- </dev/null); code=$?; } 3>&1;'
    f" printf '%s\\n' '{MARK}' $code \"$errors\" '{MARK}'; done); exit"
)
QEMU = {
    # The kernel panics if its timer check fails, as it can when the host is busy.
    "amd64": ("qemu-system-x86_64", "console=ttyS0 no_timer_check"),
    "arm64": ("qemu-system-aarch64 -machine virt -cpu cortex-a57", "console=ttyAMA0"),
}
MODULES = "dummy", "loop", "fat", "vfat", "nls_cp437", "nls_ascii"
DOCKER_REFUSES = """clone clone3 fsconfig fsmount fsopen fspick keyctl mount mount_setattr
    move_mount open_tree pidfd_getfd pivot_root process_vm_readv setns umount2 unshare"""
CLONE_NAMESPACE_FLAGS = 0x7E020000
AS_USER = "nsenter -S 1000 -G 1000"
TRY = 'try() { if (eval "$2") 2>/dev/null; then echo "$1 works"; else echo "$1 fails"; fi; }\n'


@dataclass
class Shell:
    process: subprocess.Popen[bytes]
    through: str = ""  # a command that runs the rest of its arguments

    def under(self, command: str) -> "Shell":
        return Shell(self.process, f"{self.through} {command}")

    def run(self, script: str) -> Result:
        """Run shell text in a new, empty directory. It stops at the first command that fails."""
        script = 'cd "$(mktemp -dp /work)"\n' + textwrap.dedent(script)
        line = f"{self.through} sh -ec {shlex.quote(script)}"
        self.send(line.replace("\\", "\\\\").replace("\n", "\\n"))
        out = self.receive()
        code, err = self.receive().split("\n", 1)
        return Result(int(code), out, err.strip("\n"))

    def output(self, script: str) -> str:
        """The output of a run that goes well, but for the notice about a container's /proc."""
        result = self.run(script)
        assert result.code == 0 and all("proc = host" in x for x in result.err.splitlines()), result
        return result.out

    def send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def receive(self) -> str:
        assert self.process.stdout
        text, end = b"", f"{MARK}\n".encode()
        while not text.endswith(end):
            ready = select.select([self.process.stdout], [], [], GUEST_PATIENCE)[0]
            byte = ready and os.read(self.process.stdout.fileno(), 1)
            assert byte, f"the guest ended or fell silent after {text!r}"
            text += byte
        return os.fsdecode(text.removesuffix(end))

    def start_web_server(self) -> "Shell":
        self.run("echo served >index.html; httpd -p 127.0.0.1:8000 >/dev/null 2>&1").ok()
        return self


def with_sysctl(name: str, value: int) -> str:
    """A command that runs its arguments with this setting. For the virtual machine only."""
    path = "/proc/sys/" + name.replace(".", "/")
    script = f'old=$(cat {path}); echo {value} >{path}; trap "echo $old >{path}" EXIT; "$@"'
    return f"sh -c {shlex.quote(script)} sh"


def put_file(path: str, content: str) -> str:
    """Shell text that writes a file."""
    return f"printf %s {shlex.quote(content)} >{path}\n"


def attempts(shell: Shell, setup: str, flags: str, **acts: str) -> set[str]:
    """The names of the acts that work inside, each of which is shell text."""
    script = TRY + "".join(f"try {name} {shlex.quote(act)}\n" for name, act in acts.items())
    lines = shell.output(f"{setup}\n{put_file('acts', script)}nsbox {flags} sh acts").splitlines()
    assert [line.split()[0] for line in lines] == list(acts)
    return {line.split()[0] for line in lines if line.endswith(" works")}


def example(name: str) -> str:
    """Shell text that copies an example policy into the working directory."""
    return put_file(name, (CHECKOUT / "conf/examples" / name).read_text())


def lay_out(root: Path, busybox: str | Path) -> None:
    (root / "bin").mkdir(parents=True)
    (root / "work").mkdir()
    (root / "work").chmod(0o777)
    shutil.copy(busybox, root / "bin/busybox")
    shutil.copy(os.environ["NSBOX_TESTED"], root / "bin/nsbox")
    for name in set(subprocess.getoutput("busybox --list").split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")


def documented_fix() -> set[str]:
    """The calls that the manual says to allow in Docker's seccomp profile."""
    entry = re.findall("```json(.*?)```", (CHECKOUT / "docs/containers.md").read_text(), re.DOTALL)
    return set(json.loads(entry[0])["names"])


def like_docker(directory: Path, allowed: Iterable[str]) -> str:
    """The option for Podman's seccomp profile with Docker's refusals, less those `allowed`."""
    refused = set(DOCKER_REFUSES.split()) - set(allowed)
    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    profile.update(defaultErrnoRet=errno.EPERM, defaultErrno="EPERM")
    rules = profile["syscalls"]
    for rule in rules:
        rule["names"] = [name for name in rule["names"] if name not in {*refused, *allowed}]
    rules.append({"names": sorted(allowed), "action": "SCMP_ACT_ALLOW"})
    rules.append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS})
    if "clone" in refused:
        no_flags = {"index": 0, "value": CLONE_NAMESPACE_FLAGS, "op": "SCMP_CMP_MASKED_EQ"}
        rules.append({"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_flags]})
    (directory / "seccomp.json").write_text(json.dumps(profile))
    return f"--security-opt=seccomp={directory}/seccomp.json"


def read_only(*paths: str | Path) -> list[str]:
    """Podman's options that show these directories of the machine in a container."""
    return [f"--volume={path}:{path}:ro" for path in paths]


class Podman:
    """Podman with its default confinement, and with all that it stores in one directory."""

    def __init__(self, directory: Path) -> None:
        self.command = [
            "podman", f"--root={directory}/storage", f"--runroot={directory}/run",
            f"--tmpdir={directory}/tmp", "--events-backend=none",
            # These three work also where CI itself is confined.
            "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc",
        ]
        lay_out(directory / "image", "/bin/busybox")
        subprocess.run(["tar", "-cf", "image.tar", "-C", "image", "."], cwd=directory, check=True)
        subprocess.run([*self.command, "import", "-q", directory / "image.tar", "minimal"],
                       check=True)

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        """`podman run` with these words, among which the image is `minimal`."""
        limits = "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"
        command = [*self.command, "run", "-i", "--rm", "--pull=never", "--network=none", *limits,
                   "--timeout=600", *words]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @contextlib.contextmanager
    def container(self, *options: str) -> Iterator[Shell]:
        with self.start(*options, "minimal", "/bin/sh", "-c", SERVE) as process:
            shell = Shell(process)
            shell.receive()
            yield shell
            process.communicate(timeout=PATIENCE)


def make_initramfs(root: Path, build: Path) -> Path:
    debian = build / "debian"
    lay_out(root, debian / "bin/busybox")
    for name in "dev", "mnt", "modules", "proc", "sys":
        (root / name).mkdir()
    shutil.copy(HERE / "guest/init", root)
    (root / "serve").write_text(SERVE)
    shutil.copy(HERE / "guest/read-only-root", root / "bin")
    shutil.copy(build / "probe", root / "bin")
    for name in MODULES:
        shutil.copy(next(debian.glob(f"lib/modules/*/kernel/**/{name}.ko")), root / "modules")
    subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initramfs",
                   shell=True, cwd=root, check=True)
    return root.parent / "initramfs"


@contextlib.contextmanager
def virtual_machine(directory: Path, build: Path) -> Iterator[Shell]:
    """Boot the kernel in `build`, which is named for its architecture, with no network device."""
    qemu, parameters = QEMU[build.name]
    command = [
        *qemu.split(), "-accel", "tcg", "-m", "512", "-nodefaults", "-nic", "none",
        "-display", "none", "-serial", "stdio", "-no-reboot",
        "-kernel", str(next(build.glob("debian/boot/vmlinuz-*"))),
        "-initrd", str(make_initramfs(directory / "root", build)),
        "-append", f"{parameters} loglevel=1 panic=-1 cryptomgr.notests ipv6.disable=1",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            shell = Shell(process)
            shell.receive()
            yield shell
        finally:
            process.kill()
