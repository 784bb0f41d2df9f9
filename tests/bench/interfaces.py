"""Each interface on a small input and on one ten times its size. Prints a table.

A ratio above 10 means that the time grows faster than the job.

usage: interfaces.py NSBOX
"""

import json
import os
import sys
from pathlib import Path
from typing import Iterable

from launch import (ORDINARY_USER, TRUE, Command, Programs, bwrap, enter, in_scratch, make_files,
                    medians, row, sandboxed)

SMALL, LARGE = 200, 2000  # bubblewrap takes at most 9,000 words
ROUNDS = 5
REFUSED_WRITES = 'for path; do echo >"$path"; done; exit 0'


def lines(key: str, items: Iterable[object]) -> str:
    return "".join(f"{key} = {item}\n" for item in items)


def flags(flag: str, items: Iterable[object]) -> list[str]:
    return [f"--{flag}={item}" for item in items]


def shell(redirection: str, *command: str) -> Command:
    return ["sh", "-c", f'exec "$@" {redirection}', "sh", *command]


def saved(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def commands(programs: Programs, size: int) -> dict[str, Command]:
    """The paths lie below the depth of the scan, which launch.py measures."""
    nsbox, numbers = programs.nsbox, range(size)
    files = make_files(Path(f"{size}/a/b/c/files").absolute(), size)
    directories = [Path(f"{size}/a/b/c/numbered/{number}").absolute() for number in numbers]
    for directory in directories:
        directory.mkdir(parents=True)
    hosts = [f"host{number}.example.org" for number in numbers]
    names = [f"NAME{number}" for number in numbers]

    def policy(name: str, text: str) -> Command:
        return sandboxed(programs, f"{name}{size}", text, "touch", "made")

    def refusing(*reports: str) -> Command:
        return shell("2>/dev/null 3>../events", nsbox, *reports, "sh", "-c", REFUSED_WRITES, "sh",
                     *map(str, files))

    denied = policy("denied", lines("deny_write", directories))
    settings = saved(f"../{size}.json", json.dumps({
        "filesystem": {"allowWrite": ["."], "denyWrite": list(map(str, directories))}}))
    secrets = saved(f"../secrets{size}.json", json.dumps({
        "network": {"allowedDomains": hosts},
        "credentials": {"envVars": [{"name": name, "mode": "mask"} for name in names[:5]]}}))
    requests = policy("requests", "[network]\n" + lines(
        "allowed_requests", (f"GET {host}/api/**" for host in hosts)))
    control = saved(f"../control{size}", "".join(f"allow {host}\n" for host in hosts))
    return {
        "`deny_write` paths in a policy file": denied,
        "The same in JSON": [nsbox, "--settings", settings, "touch", "made"],
        "The same as flags":
            [nsbox, "--allow-write=.", *flags("deny-write", directories), "touch", "made"],
        "The same, with placeholders": [nsbox, "--broker=no", *denied[1:]],
        "The same, with no namespaces": [nsbox, "--namespaces=no", *denied[1:]],
        "The same, `--plan`": [nsbox, "--plan", *denied[1:]],
        "The same, an `--explain` for each": [nsbox, *flags("explain", directories), *denied[1:]],
        "Globs": policy("globs", lines("deny_read", (f"{path}/*.key" for path in directories))),
        "30 `**` globs, directories searched": policy("searched", lines(
            "deny_read", (f"{size}/**/*.kind{number}" for number in range(30)))),
        "`tmpfs` directories": policy("tmpfs", lines("tmpfs", directories)),
        "`unprotect` paths": policy("exempt", lines("unprotect", directories)),
        "`set_env` variables":
            policy("set", "[process]\n" + lines("set_env", (f"{name}=1" for name in names))),
        "Request rules, `--explain-host`":
            [nsbox, f"--explain-host=https://{hosts[-1]}/api/x", *requests[1:]],
        "Hosts for each of 5 secrets, `--plan`":
            ["env", *(f"{name}=value-of-{name}" for name in names[:5]),
             nsbox, "--settings", secrets, "--plan"],
        "Lines on `--control-fd`": shell(f"3<{control}", nsbox, "--control-fd=3", TRUE),
        "Refused writes, with no report": refusing(),
        "The same, `--violations --suggest`": refusing("--violations", "--suggest"),
        "The same, `--events-fd`": refusing("--events-fd=3"),
        "`--bind`, as `bwrap`": bwrap(
            *(str(word) for path in directories for word in ("--bind", path, path)),
            program=[nsbox, "--bwrap"]),
        "`--init`, files in a directory on `PATH`":
            ["env", f"PATH={make_files(Path.home() / str(size), size)[0].parent}", nsbox, "--init"],
    }


def interfaces(programs: Programs) -> None:
    enter("interfaces")
    small, large = commands(programs, SMALL), commands(programs, LARGE)
    print(f"\n| Interface | {SMALL} items | {LARGE:,} items | Ratio |\n|---|---|---|---|")
    for work in small:
        few, many = medians(ROUNDS, small[work], large[work])
        row(work, f"{few:.1f} ms", f"{many:.1f} ms", f"{many / few:.1f} x")
    row("`--doctor`", f"{medians(ROUNDS, [programs.nsbox, '--doctor'])[0]:.1f} ms", "", "")


if __name__ == "__main__":
    in_scratch(os.getuid() or ORDINARY_USER, Programs(sys.argv[1], TRUE, []), interfaces)
