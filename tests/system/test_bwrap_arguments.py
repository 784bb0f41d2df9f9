"""The same arguments give the same sandbox, or the same refusal, under bubblewrap and nsbox."""

import random
import re

import pytest

from bubblewrap import compare, linked_bwrap, real_bwrap

ACCEPTED = """
    --
    --args {args} --args {stop} --args {empty} --level-prefix --not-a-security-boundary
    --argv0 other --new-session --die-with-parent
    --unshare-all --info-fd {info} --json-status-fd {status}
    --unshare-all --share-net --new-session --die-with-parent
    --unshare-user --uid 5 --gid 6 --dev /dev
    --unshare-user-try --unshare-cgroup-try --uid 0 --gid 0 --dev /dev
    --unshare-ipc --mqueue /mq --unshare-net --unshare-cgroup
    --unshare-uts --hostname first --hostname second
    --unshare-user --disable-userns --assert-userns-disabled
    --unshare-pid --proc /proc
    --unshare-pid --as-pid-1 --sync-fd {data} --json-status-fd {status}
    --proc /a/proc --sync-fd {data} --block-fd {data2} --lock-file /probe
    --clearenv --setenv A 1 --setenv PWD x --setenv B 2 --setenv A 3 --unsetenv B
    --dir /a --chdir /nowhere --chdir a
    --dir /a --setenv HOME /a
    --bind tree /a --bind-try file /b/c --bind-try absent /c/d --bind link /d
    --dev-bind /dev/null /a --dev-bind-try /dev/zero /b --bind /dev/full /c --dev-bind-try no /d
    --ro-bind tree /a --ro-bind-try file /a/c --ro-bind-try absent /b --tmpfs /a/b/b
    --bind-fd {directory} /a --ro-bind-fd {file} /b --ro-bind-fd {directory2} /c
    --bind tree / --dir /made/on/host --file {data} /c --symlink c /d --chmod 600 /b/../c
    --dir /a --bind tree /a/.. --bind low /a/b/.
    --tmpfs /a --tmpfs /a/b --remount-ro /a --remount-ro /
    --overlay-src low --overlay-src high --ro-overlay /a
    --overlay-src low --overlay-src 'odd,:\\' --tmp-overlay /a --file {data} /a/b/new
    --overlay-src link --overlay upper work /a/b --file {data} /a/b/a
    --perms 0750 --dir /a/b --perms 0705 --file {data} /b/c --perms 0 --dir /c/d --dir /a
    --perms 1777 --size 65536 --tmpfs /a/b --size 8192 --perms 0700 --tmpfs /b/c --tmpfs /c
    --bind-data {data} /a/b --perms 0644 --ro-bind-data {data2} /b --file {data3} /c/d
    --perms 7777 --file {data} /a --perms 6755 --bind-data {data2} /b --perms 7777 --dir /c
    --dir /a/b --symlink /a /c --symlink /a /c --symlink ../../.. /a/up --dir /c/up/c/new
    --seccomp {filter} --seccomp {filter2} --unshare-pid
    --add-seccomp-fd {filter} --add-seccomp-fd {filter2}
    --cap-drop ALL --cap-add cap_kill --cap-add CAP_CHOWN --cap-add 7 --cap-drop cap_chown
    --unshare-user --cap-add all --cap-drop cap_net_raw
    --perms 700
""".strip().splitlines()

REFUSED = """
    --unknown
    -
    --bind=a b
    --level-prefix --chdir / --chdir /nowhere
    --args {nested}
    --args {short}
    --args 99
    --argv0 a --argv0 b
    --uid -1
    --gid 1x
    --sync-fd ''
    --hostname name
    --unshare-uts --hostname far-too-long-far-too-long-far-too-long-far-too-long-far-too-long-far
    --as-pid-1
    --as-pid-1 --unshare-pid --lock-file /probe
    --disable-userns --unshare-all
    --assert-userns-disabled
    --userns {data}
    --userns 99
    --userns {data} --unshare-user
    --userns {data} --unshare-all
    --userns2 {data}
    --userns-block-fd {data}
    --userns-block-fd {data} --unshare-user
    --userns-block-fd {data} --unshare-user --info-fd {info} --disable-userns
    --info-fd 99
    --json-status-fd {file}
    --setenv A=B c
    --unsetenv ''
    --exec-label label
    --file-label label
    --cap-add chown
    --cap-drop 64
    --seccomp 99
    --seccomp {data}
    --seccomp {empty}
    --seccomp {filter} --add-seccomp-fd {filter2}
    --add-seccomp-fd {filter} --seccomp {filter2}
    --perms 8 --dir /a
    --perms 10000 --dir /a
    --perms 1 --perms 1 --dir /a
    --perms 1 --bind tree /a
    --size 0 --tmpfs /a
    --size 9223372036854775808 --tmpfs /a
    --size 1 --size 1 --tmpfs /a
    --size 1 --perms 1 --dir /a
    --overlay-src low
    --overlay-src low --dir /a
    --overlay-src low --ro-overlay /a
    --tmp-overlay /a
    --overlay-src low --overlay-src low/b --ro-overlay /a
    --overlay-src absent --tmp-overlay /a
    --json-status-fd {status} --dir /a --bind absent /b
    --bind-try file/a /a
    --ro-bind /proc/self/ns/user /a
    --bind-fd 99 /a
    --file 99 /a
    --bind-data {directory} /a
    --ro-bind tree /a --dir /a/new
    --ro-bind tree /a --dir /a/new/b
    --ro-bind tree /a --bind file /a/a
    --ro-bind tree /a --tmpfs /a/c
    --ro-bind tree /a --tmpfs /a/b
    --ro-bind tree /a --file {data} /a/c
    --ro-bind tree /a --chmod 0 /a/c
    --symlink a /a --dir /a/b
    --symlink b /a --symlink c /a
    --dir /a --symlink b /a
    --dir /a --remount-ro /a
    --chmod 644 /absent
    --json-status-fd {status} --unshare-pid --tmpfs /
    --perms 0 --dir /a --cap-drop ALL --chdir /a
""".strip().splitlines()

# These need a partner outside, and are compared in test_bwrap_process.py.
WITH_A_PARTNER = {"--pidns"}


def options_of(world, program):
    return re.findall(r"^    (--\S+)", world.spawn(program, "--help").finish().ok(), re.MULTILINE)


def test_accepted(world):
    for text in ACCEPTED:
        assert compare(world, text)["code"] == 7, text


def test_refused(world):
    for text in REFUSED:
        seen = compare(world, text)
        assert (seen["code"], seen["facts"]) == (1, []) and "bwrap: " in seen["messages"], text


def test_the_hosts_own_root_with_shared_mounts(world):
    through = world.mounting("mount --make-rshared /")
    for text in ("--ro-bind / / --dev /dev --unshare-pid --proc /proc --bind . {0}",
                 "--dev-bind / / --tmpfs {0}", "--bind / / --ro-bind /sys {0}/tree/a"):
        seen = compare(world, text.format(world.project), f"{world.project}/low", through=through)
        assert any(re.match(r"mount / \S+ master ", fact) for fact in seen["facts"])


@pytest.mark.only_as("root")
def test_other_ids_need_a_user_namespace(world):
    assert compare(world, "--uid 0 --gid 0")["code"] == 7
    assert compare(world, "--uid 5")["code"] == compare(world, "--gid 5")["code"] == 1


@pytest.mark.only_as("user")
def test_every_option_is_listed_and_compared(world):
    options = options_of(world, real_bwrap())
    assert options_of(world, linked_bwrap(world)) == options
    compared = {*" ".join(ACCEPTED + REFUSED).split(), "--help", "--version", *WITH_A_PARTNER}
    assert set(options) <= compared
    assert compare(world, "--version", top="")["facts"] == ["bubblewrap 0.12.0"]


@pytest.mark.only_as("user")
def test_every_capability_name(world):
    """Each round gives those whose number has one bit set, which tells all the names apart."""
    names = world.spawn("setpriv", "--list-caps").finish().ok().split()
    for bit in range(6):
        chosen = (name for number, name in enumerate(names) if number >> bit & 1)
        assert compare(world, " ".join(f"--cap-add cap_{name}" for name in chosen))["code"] == 7


@pytest.mark.only_as("user")
def test_missing_values(world):
    for option in options_of(world, real_bwrap()):
        theirs, ours = (world.spawn(program, option).finish()
                        for program in (real_bwrap(), linked_bwrap(world)))
        assert ours.code == theirs.code, option
        if option not in ("--ro-bind-fd", "--overlay-src", "--as-pid-1"):  # they name another fault
            expected = theirs.err.replace(real_bwrap(), "bwrap")
            ours_line = ours.err.partition("\n")[0].replace(str(linked_bwrap(world)), "bwrap")
            assert ours_line == expected.partition("\n")[0]


@pytest.mark.only_as("user")
def test_the_limit_on_words(world):
    filler = "--share-net " * 8993  # `compare` adds seven
    assert compare(world, filler)["code"] == 7
    assert "9000" in compare(world, filler + "--share-net")["messages"]
    assert "9000" in compare(world, filler[:-24] + "--args {args}")["messages"]


def random_path(dice):
    directories = dice.choices([*"abcde" * 3, ".."], k=dice.randint(0, 2))
    return "/" + "/".join([*directories, dice.choice("abcde")])


def random_option(dice, index):
    """Paths are of single letters, so nothing can change the host's /proc, queues or devices."""
    path, source = random_path(dice), dice.choice(["tree", "tree/a", "file", "link", "low/b/.."])
    mode = dice.choice(["0700", "0755", "0750", "0705", "0777", "1777", "0644", "0500"])
    perms = dice.choice(["", f"--perms {mode}"])
    capability = dice.choice(["cap_kill", "cap_chown", "cap_dac_override", "cap_net_admin"])
    return dice.choice([
        f"--{dice.choice(['', 'ro-', 'dev-'])}bind {source} {path}",
        f"--{dice.choice(['', 'ro-', 'dev-'])}bind-try {dice.choice([source, 'absent'])} {path}",
        f"--{dice.choice(['', 'ro-'])}bind-fd "
        f"{{{dice.choice(['directory', 'file'])}{index}}} {path}",
        f"{perms} --{dice.choice(['', 'ro-'])}bind-data {{data{index}}} {path}",
        f"{perms} --file {{data{index}}} {path}",
        f"{perms} --dir {path}",
        f"{perms} --dir {path} --chmod {mode} {path}",
        f"{perms} {dice.choice(['', '--size 1048576'])} --tmpfs {path}",
        f"--tmpfs {path} --remount-ro {path}",
        f"--symlink {dice.choice([random_path(dice), random_path(dice)[1:]])} {path}",
        f"--overlay-src low --overlay-src high --{dice.choice(['tmp', 'ro'])}-overlay {path}",
        f"--dev {path}/dev",
        f"--proc {path}/proc",
        f"--unshare-ipc --mqueue {path}/queues",
        "--unshare-" + dice.choice(["all", "user", "user-try", "pid", "net", "cgroup"]),
        f"--unshare-user --{dice.choice('ug')}id {dice.choice([0, 5, 4242])}",
        f"--unshare-uts --hostname host{index}",
        f"--cap-{dice.choice(['add', 'drop'])} {capability}",
        f"--setenv {dice.choice(['A', 'HOME', 'PWD'])} {path}",
        f"--dir {path} --chdir {path}",
        f"--add-seccomp-fd {{filter{index}}}",
        dice.choice(["--clearenv", "--unsetenv HOME", "--share-net", "--new-session",
                     "--die-with-parent", "--unshare-user --disable-userns", "--cap-drop ALL",
                     "--unshare-pid --as-pid-1", f"--sync-fd {{data{index}}}"]),
    ])


@pytest.mark.parametrize("first_seed", [0, 100])
def test_random_lists(world, first_seed):
    started = 0
    for seed in range(first_seed, first_seed + 100):
        dice = random.Random(seed)
        options = [random_option(dice, index) for index in range(dice.randint(2, 12))]
        text = " ".join(["--info-fd {info} --json-status-fd {status}", *options])
        started += compare(world, text)["code"] == 7
    assert started >= 50, "too few lists get as far as the probe"
