"""--suggest for writes. test_asking.py has hosts."""

import pytest


def suggestions(world, script, *flags):
    result = world.sh(f"exec 2>/dev/null; set +e\n{script}\necho end", "--suggest", *flags)
    assert result.out == "end\n", result
    return result.err


def offered(world, text):
    return [line.removeprefix(f"allow_write = {world.top}/")
            for line in text.splitlines() if "=" in line and line[0] != "#"]


def test_the_narrowest_lines_are_offered_and_they_work(world):
    for name in ("changed/file", "removed/file", "both/file", "both/sub/file"):
        world.write(world.outside / name)
    world.mkdir(world.outside / "made")
    script = """
        cd ../outside; echo > changed/file; rm removed/file; mkdir -p made/a/b; echo > made/a/b/c
        echo > both/file; echo > both/sub/file; echo > both/new
    """
    before = world.snapshot()
    text = suggestions(world, script)
    assert world.snapshot() == before
    assert offered(world, text) == ["outside/changed/file", "outside/removed", "outside/made",
                                    "outside/both"]
    policy = world.policy("[process]\ntimeout = 30" + text)
    world.sh(script, policy, "--suggest").ok()


@pytest.mark.parametrize("name", ["a b", "a, b", "a #b", "$HOME", "it's \"x\"", "*", "[a]", "a\\"])
def test_a_path_means_itself_alone(world, name):
    world.mkdir(world.outside / "a")
    directory = world.mkdir(world.outside / name)
    policy = world.policy(world.run("--suggest", "sh", "-c", 'touch "$0/x" 2>&-', directory).err)
    world.run(policy, "touch", directory / "x").ok()
    world.run(policy, "touch", world.outside / "a/x").fails("Read-only")


def test_a_name_cannot_add_lines(world):
    world.mkdir(world.outside / "x\nallow_write = \x1b")
    text = suggestions(world, "for directory in ../outside/*; do touch \"$directory/new\"; done")
    assert text.strip().startswith("#") and "=" not in text and "\x1b" not in text


@pytest.mark.parametrize("path", [
    "/new", "~/new", "../new", "/dev/new", "/proc/sys/kernel/hostname", ".env", ".bashrc",
    ".git/config", ".git/hooks/new", "secret/new", "../outside/denied", "~/.bashrc",
    "../outside/.git/config", "../outside/.git/hooks/new", "../policy.ini", "~/.zshrc",
    "/sys/new",
])
def test_what_is_never_offered(world, path):
    for name in (".env", "secret/key", "~/.bashrc", world.outside / "denied"):
        world.write(name)
    world.symlink("~/.zshrc", world.write("~/dotfiles/zshrc"))
    world.host("git init -q . && git init -q ../outside").ok()
    policy = world.policy("""
        [filesystem]
        allow_write = .
        deny_write = .env, ../outside/denied
        deny_read = secret
    """)
    text = suggestions(world, f"echo >> {path}", policy)
    assert "#" in text and offered(world, text) == []


def test_the_accounts_home_is_not_offered_whatever_the_variable_says(world):
    accounts = world.write("passwd", f"short:x\nme:x:{world.uid}:0::{world.outside}:/bin/sh\n")
    world.mkdir(world.outside / "sub")
    result = world.sh("! touch ../outside/new ../outside/sub/new 2>&-", "--suggest",
                      through=world.mounting(f"mount --bind {accounts} /etc/passwd"))
    assert offered(world, result.err) == ["outside/sub"]


@pytest.mark.only_as("user")
def test_no_line_where_the_host_would_refuse_too(world):
    assert "=" not in suggestions(world, "touch /usr/new /etc/passwd")


def test_nothing_refused_prints_nothing(world):
    assert suggestions(world, "echo > new", "--allow-write=.") == ""
