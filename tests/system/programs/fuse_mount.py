"""fuse_mount.py KIND SOURCE TARGET COMMAND...: shows SOURCE at TARGET, then runs the command.

It needs root, in a mount namespace of its own. KIND is one of:

    plain       letter case matters
    folding     it does not, and each spelling has its own inode, as with libfuse's path API
    stable      it does not, and all spellings have one inode, as with 9p
    dead        the server has gone
    cached      the same, but the kernel still has the attributes of the root
    foreign     another user's, without allow_other
    EIO, ESTALE every request gets this error
"""

import ctypes
import errno
import os
import signal
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PDEATHSIG = 1
OPERATIONS = {1: "lookup", 3: "getattr", 5: "readlink", 6: "symlink", 8: "mknod", 10: "unlink",
              12: "rename", 14: "open", 15: "read", 17: "statfs", 18: "release", 26: "init",
              27: "open", 28: "readdir", 29: "release"}
UNANSWERED = 2, 36, 42  # FUSE_FORGET, FUSE_INTERRUPT, FUSE_BATCH_FORGET


class Server:
    def __init__(self, kind: str, source: bytes) -> None:
        self.kind = kind
        self.paths = [b"", source]  # by node id

    def find(self, directory: bytes, name: bytes) -> bytes:
        if self.kind in ("folding", "stable"):
            for entry in os.listdir(directory):
                if entry.decode().lower() == name.decode().lower():
                    return directory + b"/" + entry
        return directory + b"/" + name

    def attributes(self, path: bytes, inode: int) -> bytes:
        status = os.lstat(path)
        return struct.pack("6Q10I", inode, status.st_size, *[0] * 7, status.st_mode, 1,
                           status.st_uid, status.st_gid, 0, 4096, 0)

    def lookup(self, path: bytes, body: bytes) -> bytes:
        found = self.find(path, body.split(b"\0")[0])
        if self.kind == "folding" or found not in self.paths:
            self.paths.append(found)
        node = len(self.paths) - 1 - self.paths[::-1].index(found)
        return struct.pack("4Q2I", node, 0, 3600, 0, 0, 0) + self.attributes(found, node)

    def getattr(self, path: bytes, body: bytes) -> bytes:
        seconds = 3600 if self.kind == "cached" else 0
        return struct.pack("Q2I", seconds, 0, 0) + self.attributes(path, self.paths.index(path))

    def readlink(self, path: bytes, body: bytes) -> bytes:
        return os.readlink(path)

    def symlink(self, path: bytes, body: bytes) -> bytes:
        name, target = body.split(b"\0")[:2]
        os.symlink(target, self.find(path, name))
        return self.lookup(path, name)

    def mknod(self, path: bytes, body: bytes) -> bytes:
        os.mknod(self.find(path, body[16:-1]), struct.unpack_from("I", body)[0])
        return self.lookup(path, body[16:])

    def unlink(self, path: bytes, body: bytes) -> bytes:
        os.unlink(self.find(path, body[:-1]))
        return b""

    def rename(self, path: bytes, body: bytes) -> bytes:
        old, new = body[8:].split(b"\0")[:2]
        old, new = self.find(path, old), self.find(path, new)
        os.rename(old, new)
        self.paths = [new if known == old else known for known in self.paths]
        return b""

    def open(self, path: bytes, body: bytes) -> bytes:
        return bytes(16)

    def statfs(self, path: bytes, body: bytes) -> bytes:
        return bytes(80)

    def release(self, path: bytes, body: bytes) -> bytes:
        return b""

    def read(self, path: bytes, body: bytes) -> bytes:
        _, offset, size = struct.unpack_from("QQI", body)
        with open(path, "rb") as file:
            return file.read()[offset:offset + size]

    def readdir(self, path: bytes, body: bytes) -> bytes:
        _, offset = struct.unpack_from("QQ", body)
        for name in sorted(os.listdir(path))[offset:]:
            entry = struct.pack("QQII", 1, offset + 1, len(name), 0) + name
            return entry + bytes(-len(entry) % 8)
        return b""

    def init(self, path: bytes, body: bytes) -> bytes:
        return struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096)

    def serve(self, device: int) -> None:
        while True:
            request = os.read(device, 1 << 17)
            _, opcode, unique, node = struct.unpack_from("IIQQ", request)
            if opcode in UNANSWERED:
                continue
            operation, reply, error = OPERATIONS.get(opcode), b"", errno.ENOSYS
            if self.kind.startswith("E") and operation != "init":
                error = getattr(errno, self.kind)
            elif operation:
                try:
                    reply, error = getattr(self, operation)(self.paths[node], request[40:]), 0
                except OSError as failure:
                    error = failure.errno or errno.EIO
            os.write(device, struct.pack("IiQ", 16 + len(reply), -error, unique) + reply)


def main(kind: str, source: str, target: str, *command: str) -> None:
    device = os.open("/dev/fuse", os.O_RDWR)
    owner = "user_id=4343,group_id=4343" + ("" if kind == "foreign" else ",allow_other")
    options = f"fd={device},rootmode=40000,{owner}"
    if LIBC.mount(b"test", os.fsencode(target), b"fuse", 0, options.encode()) < 0:
        raise OSError(ctypes.get_errno(), "mount")
    server = os.fork()
    if not server:
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.closerange(0, 3)
        Server(kind, os.fsencode(source)).serve(device)
    os.close(device)
    if kind in ("dead", "cached"):
        os.stat(target)
        os.kill(server, signal.SIGKILL)
        os.waitpid(server, 0)
    os.chdir(os.getcwd())
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
