"""The `home` key: a private or a lasting home in place of the caller's."""

import pytest
from world import each_back_end

PROJECT = "--allow-write=."
KEPT = "--home=../kept"
both_homes = pytest.mark.parametrize("home", ["--home=private", KEPT])


@both_homes
def test_the_real_home_is_hidden_but_for_what_a_rule_names(world, home):
    world.files("~/.pgpass ~/tools/bin/t ~/tools/key ~/shared/")
    script = f"""
        cat ~/tools/bin/t; echo new > ~/shared/new; mkdir ~/.m2 ~/.config; echo > ~/.bashrc
        for secret in .pgpass tools/key; do cat ~/$secret {world.home}/$secret || :; done 2>&-
        ! touch ~/tools/bin/t 2>&-"""
    rules = ["--allow-read=~/tools/bin", "--allow-write=~/shared"]
    assert world.sh(script, PROJECT, home, *rules).ok() == "~/tools/bin/t"
    assert world.read("~/shared/new") == "new\n"
    assert sorted(path.name for path in world.home.iterdir()) == [".pgpass", "shared", "tools"]


@both_homes
def test_a_project_in_the_real_home_keeps_its_protection(world, home):
    project = world.mkdir("~/src/app")
    script = "echo a > a; echo b > ~/b; mv ~/b .; echo > .bashrc"
    world.sh(script, PROJECT, home.replace("..", str(world.top)), cwd=project).fails(".bashrc")
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]


def test_a_private_home_is_discarded(world):
    for _ in range(2):
        assert world.sh("ls -A ~; echo > ~/made", "--home=private").ok() == ""


@each_back_end
def test_a_lasting_home_keeps_dotfiles_that_stay_writable(world):
    script = """mkdir -p ~/.claude; echo x >> ~/.claude/settings.json; echo y > ~/.new
                mv ~/.new ~/.bashrc; cat ~/.claude/settings.json"""
    assert world.sh(script, KEPT).ok() == "x\n"
    assert world.sh(script, KEPT).ok() == "x\nx\n"
    assert (world.top / "kept").stat().st_mode & 0o777 == 0o700


def test_the_start_directory_keeps_its_protection_as_a_home(world):
    world.sh("echo > ~/a; echo > ~/.envrc", "--home=.").fails(".envrc")


def test_two_runs_share_a_lasting_home(world):
    first = world.start(KEPT, "-c", "echo up; read line; echo first >> ~/.bashrc")
    assert first.line() == "up"
    world.sh("echo second > ~/.bashrc", KEPT).ok()
    first.finish("\n").ok()
    assert world.read("../kept/.bashrc") == "second\nfirst\n"


@both_homes
def test_passwd_and_the_environment_agree(world, home):
    code = """import os, pwd
print(pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"], os.getenv("XDG_CACHE_HOME"))"""
    env = {"XDG_CACHE_HOME": str(world.home / ".cache")}
    assert world.python(code, home, env=env).ok() == "True None\n"


@both_homes
def test_the_home_in_passwd_is_hidden_too(world, home):
    world.write("../outside/key", "secret")
    world.write("../passwd", f"me:x:{world.uid}:{world.gid}::{world.outside}:/bin/sh\n")
    through = world.mounting("mount --bind ../passwd /etc/passwd")
    assert world.sh("ls ../outside", through=through).ok() == "key\n"
    assert world.sh("ls ../outside", home, through=through).ok() == ""


@pytest.mark.only_as("user")
@pytest.mark.parametrize("value", ["", "/", "/dev/null", "/nonexistent"])
def test_a_caller_with_no_home_gets_a_private_one(world, value):
    script = "echo a > ~/a; cat ~/a"
    assert world.sh(script, "--home=private", env={"HOME": value}).ok() == "a\n"


@pytest.mark.only_as("user")
@pytest.mark.parametrize("flags, phrase", [
    (["--home=privat"], "expected host, private"),
    (["--home=~"], "a directory of its own"),
    (["--home=..", "--chdir=/"], "a directory of its own"),
    (["--home=.", PROJECT], "a directory of its own"),
    (["--home=./file"], "not a directory"),
    (["--home=./.vscode/home", PROJECT], "not writable"),
    (["--home=./symlink", PROJECT], "an earlier command could have made it"),
    (["--home=private", "--allow-write=~"], "cannot be both"),
])
def test_a_home_that_would_do_harm_is_refused(world, flags, phrase):
    world.files("file src/")
    world.symlink("symlink", "src")
    before = world.snapshot()
    world.run(*flags, "true").refused(phrase)
    assert world.snapshot() == before


@each_back_end
def test_a_home_in_the_project_cannot_be_swapped(world):
    flags = PROJECT, "--home=./state/home"
    world.sh("echo > ~/.bashrc; mv state other", *flags).fails("busy")
    world.sh("echo > ~/.bashrc; rm ~/.bashrc; rmdir ~", *flags).fails("busy")


def test_no_symlink_in_a_lasting_home_is_followed_on_the_host(world):
    world.files("~/.cargo/bin/ ~/.rustup/")
    world.sh(f"ln -s {world.outside} ~/.cargo; ln -s {world.outside}/x ~/.rustup", KEPT).ok()
    result = world.sh("echo ran", KEPT, "--allow-read=~/.cargo/bin", "--allow-read=~/.rustup")
    assert result.out == "ran\n" and "has its own" in result.err
    assert list(world.outside.iterdir()) == []
    world.run(KEPT, "--allow-write=../kept/.cargo", "true").refused("an earlier command")


@each_back_end
def test_a_repository_in_the_home_is_as_harmless_as_any(world):
    world.sh("""
        git init -q ~/r; cd ~/r
        git config core.fsmonitor "touch $OLDPWD/ran" || :
        (echo "touch $OLDPWD/ran" > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit) || :
        ln -s $OLDPWD/ran .git/COMMIT_EDITMSG || :""", KEPT)
    world.sh("mkdir sub; echo gitdir: $HOME/r/.git > sub/.git", PROJECT, KEPT).ok()
    world.host("cd sub; git status -s; git commit -qm a --allow-empty").ok()
    assert not world.path("ran").exists()


@pytest.mark.only_as("user")
def test_explain_and_plan_name_the_home(world):
    before = world.snapshot()
    lines = world.run(KEPT, "--explain=../kept/.bashrc", f"--explain={world.home}/.ssh").ok()
    assert lines == (f"writable {world.top}/kept/.bashrc  (--home)\n"
                     f"hidden   {world.home}/.ssh  (--home)\n")
    assert f"HOME={world.top}/kept\n" in world.run(KEPT, "--plan").ok()
    assert world.snapshot() == before
