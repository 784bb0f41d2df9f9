"""Raw system calls from a real program, native or 32-bit: see programs/call.c."""

import errno
import functools
import platform
import re
import shlex
import subprocess
from typing import Any

import pytest

from world import Word, World

HERE = 2**32 - 100  # AT_FDCWD
BUILDS: dict[str, tuple[str, list[str]]] = {
    "native": ("asm/unistd.h", []),
    "i386": ("asm/unistd_32.h", ["-m32", "-nostdlib", "-static", "-fno-stack-protector"]),
}
# Newer than some systems' headers, and the same in every ABI.
RECENT = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "open_tree_attr": 467,
          "file_setattr": 469}

only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
each_abi = pytest.mark.parametrize("abi", ["native", pytest.param("i386", marks=only_x86)])


@functools.cache
def numbers(abi: str) -> dict[str, int]:
    header = subprocess.check_output(["cc", "-E", "-dM", "-"], text=True,
                                     input=f"#include <{BUILDS[abi][0]}>")
    found = re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", header)
    return RECENT | {name: int(number) for name, number in found}


def line(world: World, abi: str, name: str, *arguments: Word) -> str:
    """Shell text that makes the call and exits with its errno."""
    program = world.program("call", *BUILDS[abi][1])
    return shlex.join(map(str, [program, numbers(abi)[name], *arguments]))


def script(world: World, abi: str, calls: list[Any]) -> str:
    """Shell text that makes each call, and prints what `outcomes` reads."""
    lines = [line(world, abi, call[0], *list(call[1:])) for call in calls]
    return "\n".join(f"{text} && echo 0 || echo $?" for text in lines)


def outcomes(output: str) -> list[str]:
    return [errno.errorcode.get(int(code), "ok" if code == "0" else code)
            for code in output.split()]
