"""With placeholders, what a command leaves for git to run is set aside when the run ends."""

import os
import subprocess

import pytest

from kernel import wait_for_process
from repositories import (COMMIT, DEEP, HUSKY, IN_TWO_RUNS, LED_TO, PLANTED, STATUS, TOOLS, WRITE,
                          follow_advice, host, inside, runs)
from world import PYTHON, wait_until

pytestmark = pytest.mark.back_ends("placeholders")


@pytest.mark.parametrize("case", PLANTED)
@pytest.mark.parametrize("is_exempt", [False, True])
def test_what_is_planted_runs_only_if_exempt(world, case, is_exempt):
    plant, trigger = PLANTED[case]
    notice = inside(world, plant, *["--unprotect=./"] * is_exempt)
    assert runs(world, trigger) == is_exempt
    assert ("nsbox: set aside" in notice, notice.count("\n")) == (not is_exempt, not is_exempt)


@pytest.mark.parametrize("name", ["x", "it's $(a) \\ b", "new\nline\x1b[2J"])
def test_one_line_says_what_and_how_to_restore_it(world, name):
    world.env["NAME"] = name
    notice = inside(world, """repo "$NAME"; cd "$NAME"; git config user.name me; monitor .git/config
        hook .git/hooks/pre-push; cp .git/config ../copy""")
    assert "core.fsmonitor, hooks/pre-push; to restore: " in notice
    assert notice[:-1].isprintable()
    assert host(world, 'git -C "$NAME" config user.name') == "me\n"
    assert inside(world, "true") == ""
    follow_advice(world, notice)
    assert inside(world, "true") == ""
    assert world.read(f"{name}/.git/config") == world.read("copy")
    assert world.path(f"{name}/.git/hooks/pre-push").exists()


def test_the_users_template_is_no_news(world):
    host(world, """mkdir -p ~/template/hooks; hook ~/template/hooks/post-commit
        printf '[alias]\\nst = status\\n' > ~/template/config
        git config --global init.templateDir '~/template'""")
    notice = inside(world, "git init -q x; git init -q y; echo : >> y/.git/hooks/post-commit")
    assert "/y/.git: hooks/post-commit;" in notice and notice.count("\n") == 1
    assert runs(world, f"cd x; git st; {COMMIT}")


@pytest.mark.parametrize("make", ["git worktree add -q x",
                                  "mkdir x; echo gitdir: ../.git > x/.git; cp -r .husky x",
                                  "mkdir x; ln -s ../.git x; cp -r .husky x"])
@pytest.mark.parametrize("file", [".husky/_/post-commit", ".husky/post-commit"])
def test_a_new_work_tree_has_only_the_users_hooks(world, make, file):
    host(world, f"repo .; {HUSKY}")
    notice = inside(world, f"{make}; hook x/{file}")
    assert not runs(world, f"cd x; {COMMIT}")
    assert notice.count("\n") == 1
    follow_advice(world, notice)
    assert inside(world, "true") == ""
    assert runs(world, f"cd x; {COMMIT}")


@pytest.mark.parametrize("pointer, second", [("../../../../../l", "ln -s .git l"),
                                             ("../../../../.git", "mv a/b b; ln -s ../b a")])
def test_a_pointer_from_an_earlier_run_is_not_led_to_the_users_hooks(world, pointer, second):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, f"""mkdir -p {DEEP}/.husky/_; cd {DEEP}; hook .husky/_/post-commit
        echo gitdir: {pointer} > .git""") == ""
    notice = inside(world, second)
    assert not runs(world, f"cd {DEEP}; {COMMIT}")
    follow_advice(world, notice)
    assert runs(world, f"cd {DEEP}; {COMMIT}")


def test_the_users_deep_work_tree_keeps_its_own_hooks(world):
    host(world, f"repo .; {HUSKY}; git worktree add -q {DEEP}; hook {DEEP}/.husky/post-commit")
    assert inside(world, f"touch {DEEP}/new") == ""
    assert runs(world, f"cd {DEEP}; {COMMIT}")


@pytest.mark.parametrize("case", LED_TO)
def test_what_a_deep_repositorys_config_leads_to(world, case):
    setup, plant = LED_TO[case]
    host(world, f"repo {DEEP}; cd {DEEP}; {setup}")
    assert inside(world, f"cd {DEEP}; touch new; git add new; {COMMIT}") == ""
    notice = inside(world, f"cd {DEEP}; {plant}")
    assert not runs(world, f"cd {DEEP}; {COMMIT}")
    follow_advice(world, notice)
    assert runs(world, f"cd {DEEP}; {COMMIT}")


def test_an_old_style_remote(world):
    host(world, "repo .; git config branch.main.remote gone")
    notice = inside(world, "mkdir .git/remotes; echo 'URL: host.test:r' > .git/remotes/gone")
    assert "remotes/gone" in notice and host(world, "git ls-remote --get-url") == "gone\n"


def test_an_older_repository_keeps_what_is_its_own(world):
    host(world, f"repo {DEEP}; cd {DEEP}; git config alias.st status; hook .git/hooks/pre-push")
    work = f"cd {DEEP}; git switch -qc next; touch f; git add f; {COMMIT}; echo >f; git stash -q"
    assert inside(world, work) == ""
    assert ".git: hooks/post-commit;" in inside(world, f"hook {DEEP}/.git/hooks/post-commit")
    assert inside(world, f"mv {DEEP} a/b/c/d/moved") == ""
    host(world, "cd a/b/c/d/moved; git st; test -x .git/hooks/pre-push")
    assert "core.fsmonitor" in inside(world, "monitor a/b/c/d/moved/.git/config")


def test_new_parts_of_a_protected_repository(world):
    host(world, f"repo .; {COMMIT}; git config alias.st status; hook .git/hooks/pre-push")
    before = world.read(".git/config")
    notice = inside(world, """mkdir .git/modules; repo x --separate-git-dir=.git/modules/x
        monitor .git/modules/x/config
        git rebase -x false -x "touch $MARK" @~ >/dev/null 2>&1 || true""")
    assert "core.fsmonitor" in notice and "exec lines" in notice
    host(world, "git -C x status; git rebase --continue 2>&1; test -x .git/hooks/pre-push")
    assert not runs(world, "true") and world.read(".git/config") == before


NESTED_SUBMODULES = """repo ../outside/b; repo ../outside/a
    git config --global protocol.file.allow always
    (cd ../outside/a; git submodule -q add ../b e/f/g/b; git commit -qm b)
    git submodule -q add ../outside/a a/b/c/a; git submodule -q update --init --recursive"""


@pytest.mark.parametrize("setup, plant", [
    ("git config includeIf.onbranch:main.path ../team", "monitor team"),
    ("git config --global include.path $PWD/team", "monitor team"),
    ("echo '[include]path=d/more' > team; git config include.path ../team",
     "mkdir d; monitor d/more"),
    ("git config --global core.hooksPath a/h", "mkdir -p a/h; hook a/h/post-commit"),
    ("mv .git/config c; ln -s ../c .git/config", "monitor c"),
    ("mv .git/hooks h; ln -s ../h .git/hooks", "hook h/post-commit"),
    ("touch h; ln -s ../../h .git/hooks/post-commit", "hook h"),
    ("mkdir d; ln -s ../h d/post-commit; git config core.hooksPath d", "hook h"),
    (NESTED_SUBMODULES, "cd a/b/c/a/e/f/g/b; rm .git && repo . && monitor .git/config"),
], ids=["includeIf", "global", "nested", "hooks path", "config symlink", "hooks symlink",
        "hook symlink", "dangling hook", "module"])
def test_what_an_existing_repository_leads_to_is_read_only(world, setup, plant):
    host(world, f"repo .; {setup}")
    assert inside(world, f"! ({plant}) 2>/dev/null") == ""
    assert not runs(world, f"git status; {COMMIT}")
    host(world, plant)
    assert runs(world, f"git status; {COMMIT}")


@pytest.mark.parametrize("first, second", IN_TWO_RUNS)
def test_a_repository_cannot_be_assembled_over_two_runs(world, first, second):
    notices = inside(world, f"repo {DEEP}; cd {DEEP}; {first}")
    notices += inside(world, f"cd {DEEP}; {second}")
    host(world, f"cd {DEEP}; git status; {COMMIT}")
    assert "set aside" in notices and not runs(world, "true")


def test_a_work_tree_cannot_be_led_out_of_the_project(world):
    assert "core.worktree" in inside(world, "repo x; git -C x config core.worktree ~")
    assert inside(world, f"repo {DEEP}; git -C {DEEP} config core.worktree ../later") == ""
    assert "core.worktree" in inside(world, f"ln -s ~ {DEEP}/later")


def test_hostile_files_lead_nowhere(world):
    host(world, "repo ../outside/r; monitor ../outside/r/.git/config; repo kept")
    before = world.read("../outside/r/.git/config")
    notice = inside(world, """ln -s ../outside/r out
        repo a; rm a/.git/config; mkfifo a/.git/config a/.git/commondir
        repo b; monitor b/.git/config; ln b/.git/config twin
        repo c; rm -r c/.git/hooks; ln -s ../../../outside/r/.git/hooks c/.git/hooks
        repo d; truncate -s 1T d/.git/config
        repo e; echo '[broken' >> e/.git/config""")
    assert notice.count("nsbox: set aside") == 5
    assert "fsmonitor" in world.read("twin") and world.read("../outside/r/.git/config") == before
    host(world, "for r in a b c d e; do git -C $r status; done; ! find ../outside | grep nsbox")


def test_what_the_host_writes_in_a_read_only_part_stays(world):
    world.mkdir("theirs")
    process = world.start(WRITE, "--deny-write=theirs", "--", "sh", "-c", "echo up; read x")
    assert process.line() == "up"
    host(world, "repo theirs/x; monitor theirs/x/.git/config")
    process.finish("\n").ok()
    assert runs(world, "git -C theirs/x status")


@pytest.mark.parametrize("rule, stays", [("x", "config hook"), ("x*", "config hook"), ("y", ""),
                                         (".git/config", "config"), (".git/hooks", "hook")])
def test_unprotect(world, rule, stays):
    inside(world, "repo x; monitor x/.git/config; hook x/.git/hooks/pre-push",
           f"--unprotect={rule}")
    assert ("fsmonitor" in world.read("x/.git/config")) == ("config" in stays)
    assert world.path("x/.git/hooks/pre-push").exists() == ("hook" in stays)


def test_deeper_than_any_path_and_the_limit_on_descriptors(world):
    descend = "import os, sys\nfor _ in range(1500):\n os.makedirs('down', exist_ok=True)\n" \
              " os.makedirs('side/by', exist_ok=True)\n os.chdir('down')\n"
    plant = descend + "os.rename(sys.argv[1], 'x')"
    result = world.sh(TOOLS + f'repo x; monitor x/.git/config; {PYTHON} -c "{plant}" $PWD/x', WRITE,
                      through=["prlimit", "--nofile=200"])
    assert "core.fsmonitor" in result.err and result.err.count("\n") == 1
    read = descend + "print(open('x/.git/config').read())"
    assert "fsmonitor" not in world.spawn(PYTHON, "-c", read).finish().ok()
    subprocess.run(["rm", "-rf", world.path("down")], check=True)


def test_every_repository_in_a_large_tree_is_found_once(world):
    notice = world.python("""
        import os
        for i in range(400):
            for name in "objects", "refs", "a/b":
                os.makedirs(f"{i % 7}/{i}/{name}")
            open(f"{i % 7}/{i}/HEAD", "w")
            open(f"{i % 7}/{i}/config", "w").write("[core]pager=x")""", WRITE).err
    assert len(set(notice.splitlines())) == notice.count("\n") == notice.count("core.pager") == 400


def test_a_shared_directory_with_no_mask(world):
    world.outside.chmod(0o1777)
    result = world.sh(TOOLS + "cd ../outside; repo x; monitor x/.git/config",
                      f"--allow-write={world.outside}", "--unprotect=./")
    assert result.code == 0 and "core.fsmonitor" in result.err


def test_a_process_that_stays_behind_cannot_plant_it_again(world):
    inside(world, """repo x; monitor x/.git/config; cp x/.git/config c
        setsid timeout 20 sh -c 'while cp c d; do mv d x/.git/config; done' >/dev/null 2>&1 &""")
    assert not runs(world, STATUS)


@pytest.mark.parametrize("victim", ["nsbox", "monitor"])
def test_after_kill_9(world, victim):
    process = world.start(WRITE, "--", "sh", "-c",
                          TOOLS + "repo x; monitor x/.git/config; echo up; read x")
    assert process.line() == "up"
    os.kill(wait_for_process(process.pid, victim), 9)
    wait_until(world.path("x/.git/config.nsbox-aside").exists, "the config is set aside")
    assert not runs(world, STATUS)
