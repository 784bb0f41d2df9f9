"""What tools find in place of hidden settings, and of an entry in /etc/passwd."""

import pytest

from inside import Inside, expect_inside

SETTINGS = (".gitconfig .config/git/config .config/git/ignore .config/git/attributes .netrc "
            ".curlrc .ssh/config .zshenv .profile").split()
TOOLS = """
    git init -q; git add -A; git commit -qm one --allow-empty
    curl -sS --netrc-optional file:///dev/null; zsh -c true; bash -lc true"""


@pytest.mark.parametrize("home", ["--allow-read", "--allow-write"])
@pytest.mark.parametrize("hidden", [SETTINGS, [".config", ".ssh", ".gitconfig"]], ids=len)
def test_tools_run_in_silence_without_their_hidden_settings(world, home, hidden):
    world.files("file " + " ".join(f"~/{name}" for name in hidden if name in SETTINGS))
    world.files("~/.config/git/ignore ~/.ssh/config")
    denies = [f"--deny-read={world.home}/{name}" for name in hidden]
    world.sh(TOOLS, "--allow-write=.", f"{home}={world.home}", *denies).ok()


def test_a_hidden_settings_file_seems_absent_and_stays_so(world):
    world.files("~/.netrc")
    inside = Inside(world, f"--allow-write={world.home}", f"--deny-read={world.home}/.netrc")
    inside.expect("read ~/.netrc ENOENT")
    inside.expect_reserved("~/.netrc")
    assert world.read("~/.netrc") == "~/.netrc"


def test_a_write_to_it_is_reported_under_its_own_name(world):
    world.files("~/.netrc")
    result = world.sh("echo x > ~/.netrc", "--violations", f"--deny-read={world.home}/.netrc")
    result.fails("Read-only")
    assert ".absent" not in result.err and result.err.count(f"{world.home}/.netrc") == 2


def test_so_does_one_behind_a_symlink_or_in_xdg_config_home(world):
    world.files("~/dotfiles/git ../outside/git/config")
    world.symlink("~/.gitconfig", "dotfiles/git")
    expect_inside(world, f"--deny-read={world.home}/.gitconfig --deny-read=../outside/git/config",
                  "read ~/.gitconfig ENOENT \n read ../outside/git/config ENOENT",
                  env={"XDG_CONFIG_HOME": str(world.outside)})


@pytest.mark.parametrize("top", ["~/", "~/.config/nvim/", "."])
def test_git_never_commits_the_loss_of_a_hidden_file(world, top):
    top = world.mkdir(top)
    world.write(top / ".npmrc", "token")
    world.host(f"cd {top}; git init -q; git add -A; git commit -qm one").ok()
    script = f"cd {top}; git add -A || true; git commit -qam two || true; git show :.npmrc"
    assert world.sh(script, f"--allow-write={top}", f"--deny-read={top}/.npmrc").out.endswith(
        "token")


def test_a_file_in_the_working_directory_is_no_settings_file(world):
    world.files("~/.work/.env")
    expect_inside(world, "--deny-read=.env", "read .env EACCES", cwd=world.path("~/.work"))


def databases(world, passwd, group):
    files = world.write("../outside/passwd", passwd), world.write("../outside/group", group)
    return world.mounting("\n".join(f"mount --bind {file} /etc/{file.name}" for file in files))


def test_a_caller_from_a_directory_service_has_a_name(world):
    through = databases(world, "daemon:x:1:1::/:/bin/false", "")
    env = {"USER": "ann@corp.example", "SHELL": "/bin/bash"}
    script = "whoami; id -gn; ssh -TG example | grep '^user '; getent passwd 1 $(id -u)"
    assert world.sh(script, through=through, env=env).ok().splitlines()[:5:2] == [
        "ann@corp.example", "user ann@corp.example",
        f"ann@corp.example:x:{world.uid}:{world.gid}::{world.home}:/bin/bash"]


@pytest.mark.parametrize("name", ["", "a:b", "a\nb", "+", "#a", "daemon"])
def test_the_callers_variables_stay_within_their_fields(world, name):
    through = databases(world, "daemon:x:1:1::/:/bin/false\n", "")
    env = {"USER": name, "HOME": "/a:b", "SHELL": "/bin/sh\nb:x:5:5:::"}
    assert world.sh("sed 1d /etc/passwd", through=through, env=env).ok() == (
        f"user{world.uid}:x:{world.uid}:{world.gid}::/:/bin/sh\n")


def test_a_caller_with_an_entry_keeps_the_hosts_files(world):
    through = databases(world, f"ann:x:{world.uid}:{world.gid}::/:/bin/sh\n", "")
    assert world.sh("whoami", through=through, env={"USER": "other"}).ok() == "ann\n"
    assert "/etc/passwd" not in world.run("--plan", through=through).ok()
