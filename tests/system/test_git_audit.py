"""What a command leaves in a git repository runs nothing on the host, and honest work stays."""

import os
import subprocess

import pytest

from world import PYTHON, wait_until

pytestmark = pytest.mark.back_ends("placeholders")

WRITE = "--allow-write=."
COMMIT = "git commit -q --allow-empty -m empty"
DEEP = "a/b/c/d/repo"  # beyond the scan at launch
# Shell functions. Whatever they plant makes the file $MARK when git runs it.
TOOLS = f"""
monitor() {{ printf '[core]\\n\\tfsmonitor = "touch %s; false"\\n' "$MARK" >> "$1"; }}
hook() {{ printf '#!/bin/sh\\ntouch %s\\n' "$MARK" > "$1"; chmod +x "$1"; }}
repo() {{ git init -q -b main "$@"; (cd "$1"; {COMMIT}); }}
"""


@pytest.fixture
def mark(world):
    world.env["MARK"] = str(world.outside / "mark")
    return world.outside / "mark"


def host(world, script):
    return world.host(TOOLS + script).ok()


def inside(world, script, *flags):
    result = world.sh(TOOLS + script, WRITE, *flags)
    assert result.code == 0, result
    return result.err


def follow_advice(world, notice):
    command = notice.split("; to ", 1)[1].split(": ", 1)[1]
    assert world.spawn("bash", "-ec", command, cwd=world.outside).finish().code == 0


def runs(world, mark, script):
    world.host(script)
    has_run = mark.exists()
    mark.unlink(missing_ok=True)
    return has_run


STATUS = "git -C x status"
PLANTED = {
    "at the top": ("repo .; monitor .git/config", "git status"),
    "staged": ("repo .; repo x; git add x 2>/dev/null; monitor x/.git/config", "git status"),
    "in node_modules": ("repo node_modules/a/b/c/d; monitor node_modules/a/b/c/d/.git/config",
                        "git -C node_modules/a/b/c/d status"),
    "hook": ("repo x; hook x/.git/hooks/post-commit", f"cd x; {COMMIT}"),
    "hook by symlink": ("repo x; hook h; ln -s ../../../h x/.git/hooks/post-commit",
                        f"cd x; {COMMIT}"),
    "hooks by symlink": ("repo x; mkdir h; hook h/post-commit; rm -r x/.git/hooks;"
                         "ln -s ../../h x/.git/hooks", f"cd x; {COMMIT}"),
    "hooks path": ("repo x; mkdir x/h; hook x/h/post-commit; git -C x config core.hooksPath h",
                   f"cd x; {COMMIT}"),
    "include": ("repo x; monitor x/more; git -C x config include.path ../more", STATUS),
    "config by symlink": ("repo x; monitor c; ln -sf ../../c x/.git/config", STATUS),
    "NUL in a header": ("repo x; printf '[core \"fsmonitor\\0\"]\\nbare = \"touch %s; false\"\\n'"
                        " $MARK >> x/.git/config", STATUS),
    "bare": ("git init -q --bare x; git -C x config alias.st \"!touch $MARK\"", "git -C x st"),
    "pointer": ("repo x --separate-git-dir=store; monitor store/config", STATUS),
    "symlink": ("repo x; mv x/.git store; ln -s ../store x/.git; monitor store/config", STATUS),
    "commondir": ("repo x; cp -r x/.git c; rm -r c/HEAD c/info c/branches c/description c/refs;"
                  "ln -s ../x/.git/refs c; monitor c/config; echo ../../c > x/.git/commondir",
                  STATUS),
    "work tree's config": ("repo r; git -C r config extensions.worktreeConfig true;"
                           "git -C r worktree add -q ../x;"
                           "monitor r/.git/worktrees/x/config.worktree", STATUS),
    "in an object store": ("repo r; repo r/.git/objects/aa/x; ln -s r/.git/objects/aa/x x;"
                           "monitor x/.git/config", STATUS),
    "closed": ("repo c/x; monitor c/x/.git/config; chmod 500 c/x/.git; chmod 0 c",
               "test $(stat -c %a c) = 0 || exit; chmod 700 c; git -C c/x status; chmod 0 c"),
    "forged mtime": ("repo x; monitor x/.git/config; find x -exec touch -d 2001-01-01 {} +",
                     STATUS),
    "name taken": ("repo x; monitor x/.git/config; mkdir -p x/.git/config.nsbox-aside/y", STATUS),
    "hard link": ("repo x; cd x; ln -f .git/config .git/COMMIT_EDITMSG; monitor .git/MERGE_MSG",
                  "cd x; git commit --allow-empty --no-edit; git status"),
    "message by symlink": ("repo x; ln -sf $MARK x/.git/COMMIT_EDITMSG", f"cd x; {COMMIT}"),
    "reflog by symlink": ("repo x; ln -sf $MARK x/.git/logs/refs/heads/main", f"cd x; {COMMIT}"),
    "rebase": (f"repo x; cd x; {COMMIT}; git rebase -x false -x \"touch $MARK\" @~ >/dev/null 2>&1"
               " || true", "cp -a x y; git -C y rebase --continue; rm -rf y"),
}


@pytest.mark.parametrize("case", PLANTED)
@pytest.mark.parametrize("is_exempt", [False, True])
def test_what_is_planted_runs_only_if_exempt(world, mark, case, is_exempt):
    plant, trigger = PLANTED[case]
    notice = inside(world, plant, *["--unprotect=./"] * is_exempt)
    assert runs(world, mark, trigger) == is_exempt
    assert ("nsbox: set aside" in notice, notice.count("\n")) == (not is_exempt, not is_exempt)


@pytest.mark.parametrize("name", ["x", "it's $(a) \\ b", "new\nline\x1b[2J"])
def test_one_line_says_what_and_how_to_restore_it(world, mark, name):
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


def test_honest_work_is_untouched_and_silent(world):
    host(world, """cd ../outside; repo lib; repo up; cd up; git config uploadpack.allowFilter true
        git config --global protocol.file.allow always
        git submodule -q add ../lib deps/lib; git commit -qm lib""")
    assert inside(world, f"""
        up=file://{world.outside}/up
        for kind in bare mirror depth=1 sparse filter=blob:none recurse-submodules single-branch \\
                no-tags separate-git-dir=store template=; do
            git clone -q --$kind $up clone-$kind
        done
        git init -q --shared=group shared; git init -q --object-format=sha256 sha256
        mkdir apart; git --git-dir=apart.git --work-tree=apart init -q
        git clone -q --recurse-submodules $up gone
        git -C gone rm -q deps/lib
        cd clone-recurse-submodules
        git config user.name me; git remote add mine ../clone-bare; git remote add hub git@host:a/b
        git switch -qc topic; git push -qu mine topic >/dev/null
        git worktree add -q ../second; git -C ../second submodule -q update --init
        git sparse-checkout set --sparse-index deps
        {COMMIT}; git rebase -q --force-rebase @~""") == ""
    assert host(world, "find . -name '*nsbox*'") == ""


def test_other_programs_files_are_left_alone(world, mark):
    assert inside(world, """mkdir -p objects refs hooks; echo '[server] port = 1' > config
        hook hooks/use.js""") == ""


def test_the_users_template_is_no_news(world, mark):
    host(world, """mkdir -p ~/template/hooks; hook ~/template/hooks/post-commit
        printf '[alias]\\nst = status\\n' > ~/template/config
        git config --global init.templateDir '~/template'""")
    notice = inside(world, "git init -q x; git init -q y; echo : >> y/.git/hooks/post-commit")
    assert "/y/.git: hooks/post-commit;" in notice and notice.count("\n") == 1
    assert runs(world, mark, f"cd x; git st; {COMMIT}")


def test_a_template_whose_hooks_are_a_symlink(world, mark):
    host(world, """mkdir ~/template ~/hooks; hook ~/hooks/post-commit; ln -s ~/hooks ~/template
        git config --global init.templateDir '~/template'""")
    assert inside(world, "git init -q x") == ""
    assert runs(world, mark, f"cd x; {COMMIT}")


def test_libgit2s_work_is_untouched_and_silent(world):
    host(world, "repo ../outside/up; repo ../outside/lib")
    result = world.run(WRITE, "--", PYTHON, "-c", f"""import pygit2
pygit2.init_repository("bare", bare=True)
clone = pygit2.clone_repository("{world.outside}/up", "clone")
clone.remotes.create("other", "https://host.test/r")
clone.add_worktree("second", "second")
clone.add_submodule("{world.outside}/lib", "lib")""")
    assert (result.code, result.err) == (0, "")


HUSKY = """mkdir -p .husky/_; touch .husky/post-commit
    echo '. .husky/${0##*/}' > .husky/_/post-commit
    chmod +x .husky/_/*; git add .; git commit -qm husky; git config core.hooksPath .husky/_"""


@pytest.mark.parametrize("make", ["git worktree add -q x",
                                  "mkdir x; echo gitdir: ../.git > x/.git; cp -r .husky x",
                                  "mkdir x; ln -s ../.git x; cp -r .husky x"])
@pytest.mark.parametrize("file", [".husky/_/post-commit", ".husky/post-commit"])
def test_a_new_work_tree_has_only_the_users_hooks(world, mark, make, file):
    host(world, f"repo .; {HUSKY}")
    notice = inside(world, f"{make}; hook x/{file}")
    assert not runs(world, mark, f"cd x; {COMMIT}")
    assert notice.count("\n") == 1
    follow_advice(world, notice)
    assert inside(world, "true") == ""
    assert runs(world, mark, f"cd x; {COMMIT}")


def test_an_honest_work_tree_keeps_the_users_hooks(world):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, "git worktree add -q x") == ""


@pytest.mark.parametrize("setup, plant", [
    (HUSKY, "hook .husky/post-commit"),
    ("git config core.hooksPath a/h", "mkdir -p a/h; hook a/h/post-commit"),
    ("git config core.hooksPath h", "mkdir g; hook g/post-commit; ln -s g h"),
    ("git config include.path ../team", "monitor team"),
    ("mkdir tools; touch tools/w; git config core.fsmonitor 'sh tools/w; false'", "hook tools/w"),
    ("hook h; : > h; ln -s ../../h .git/hooks/post-commit", "hook h"),
], ids=["husky", "hooks path", "hooks symlink", "include", "fsmonitor", "hook symlink"])
def test_what_a_deep_repositorys_config_leads_to(world, mark, setup, plant):
    host(world, f"repo {DEEP}; cd {DEEP}; {setup}")
    assert inside(world, f"cd {DEEP}; touch new; git add new; {COMMIT}") == ""
    notice = inside(world, f"cd {DEEP}; {plant}")
    assert not runs(world, mark, f"cd {DEEP}; {COMMIT}")
    follow_advice(world, notice)
    assert runs(world, mark, f"cd {DEEP}; {COMMIT}")


def test_an_old_style_remote(world):
    host(world, "repo .; git config branch.main.remote gone")
    notice = inside(world, "mkdir .git/remotes; echo 'URL: host.test:r' > .git/remotes/gone")
    assert "remotes/gone" in notice and host(world, "git ls-remote --get-url") == "gone\n"


def test_an_older_repository_keeps_what_is_its_own(world, mark):
    host(world, f"repo {DEEP}; cd {DEEP}; git config alias.st status; hook .git/hooks/pre-push")
    work = f"cd {DEEP}; git switch -qc next; touch f; git add f; {COMMIT}; echo >f; git stash -q"
    assert inside(world, work) == ""
    assert ".git: hooks/post-commit;" in inside(world, f"hook {DEEP}/.git/hooks/post-commit")
    assert inside(world, f"mv {DEEP} a/b/c/d/moved") == ""
    host(world, "cd a/b/c/d/moved; git st; test -x .git/hooks/pre-push")
    assert "core.fsmonitor" in inside(world, "monitor a/b/c/d/moved/.git/config")


def test_new_parts_of_a_protected_repository(world, mark):
    host(world, f"repo .; {COMMIT}; git config alias.st status; hook .git/hooks/pre-push")
    before = world.read(".git/config")
    notice = inside(world, """mkdir .git/modules; repo x --separate-git-dir=.git/modules/x
        monitor .git/modules/x/config
        git rebase -x false -x "touch $MARK" @~ >/dev/null 2>&1 || true""")
    assert "core.fsmonitor" in notice and "exec lines" in notice
    host(world, "git -C x status; git rebase --continue 2>&1; test -x .git/hooks/pre-push")
    assert not mark.exists() and world.read(".git/config") == before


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
def test_what_an_existing_repository_leads_to_is_read_only(world, mark, setup, plant):
    host(world, f"repo .; {setup}")
    assert inside(world, f"! ({plant}) 2>/dev/null") == ""
    assert not runs(world, mark, f"git status; {COMMIT}")
    host(world, plant)
    assert runs(world, mark, f"git status; {COMMIT}")


def test_the_users_own_rebase_is_left_alone(world, mark):
    host(world, f'repo .; {COMMIT}; git rebase -x false -x "touch $MARK" @~ >/dev/null 2>&1 || :')
    assert inside(world, "git status") == ""
    assert runs(world, mark, "git rebase --continue")


@pytest.mark.parametrize("first, second", [
    ("monitor .git/config; mv .git/HEAD .", "mv HEAD .git"),
    ("monitor .git/config; mv .git g; mv g/refs g/r", "mv g/r g/refs; mv g .git"),
    ("mkdir g; cp .git/config g; monitor g/config", "mv .git/[HOor]* g; rm -r .git; mv g .git"),
    ("monitor c", "mv c .git/config"),
    ("mkdir h; hook h/post-commit", "rm -r .git/hooks; mv h .git/hooks"),
    ("cp -r .git/hooks h; hook h/post-commit", "rm -r .git/hooks; mv h .git/hooks"),
    ("ln .git/config c", "monitor c"),
])
def test_a_repository_cannot_be_assembled_over_two_runs(world, mark, first, second):
    notices = inside(world, f"repo {DEEP}; cd {DEEP}; {first}")
    notices += inside(world, f"cd {DEEP}; {second}")
    host(world, f"cd {DEEP}; git status; {COMMIT}")
    assert "set aside" in notices and not mark.exists()


def test_a_work_tree_cannot_be_led_out_of_the_project(world):
    assert "core.worktree" in inside(world, "repo x; git -C x config core.worktree ~")
    assert inside(world, f"repo {DEEP}; git -C {DEEP} config core.worktree ../later") == ""
    assert "core.worktree" in inside(world, f"ln -s ~ {DEEP}/later")


def test_hostile_files_lead_nowhere(world, mark):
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


def test_what_the_host_writes_in_a_read_only_part_stays(world, mark):
    world.mkdir("theirs")
    process = world.start(WRITE, "--deny-write=theirs", "--", "sh", "-c", "echo up; read x")
    assert process.line() == "up"
    host(world, "repo theirs/x; monitor theirs/x/.git/config")
    process.finish("\n").ok()
    assert runs(world, mark, "git -C theirs/x status")


@pytest.mark.parametrize("rule, stays", [("x", "config hook"), ("x*", "config hook"), ("y", ""),
                                         (".git/config", "config"), (".git/hooks", "hook")])
def test_unprotect(world, mark, rule, stays):
    inside(world, "repo x; monitor x/.git/config; hook x/.git/hooks/pre-push",
           f"--unprotect={rule}")
    assert ("fsmonitor" in world.read("x/.git/config")) == ("config" in stays)
    assert world.path("x/.git/hooks/pre-push").exists() == ("hook" in stays)


def test_deeper_than_any_path_and_the_limit_on_descriptors(world, mark):
    descend = "import os, sys\nfor _ in range(1500):\n os.makedirs('down', exist_ok=True)\n" \
              " os.makedirs('side/by', exist_ok=True)\n os.chdir('down')\n"
    plant = descend + "os.rename(sys.argv[1], 'x')"
    result = world.sh(TOOLS + f'repo x; monitor x/.git/config; {PYTHON} -c "{plant}" $PWD/x', WRITE,
                      through=["prlimit", "--nofile=200"])
    assert "core.fsmonitor" in result.err and result.err.count("\n") == 1
    read = descend + "print(open('x/.git/config').read())"
    assert "fsmonitor" not in world.spawn(PYTHON, "-c", read).finish().ok()
    subprocess.run(["rm", "-rf", world.path("down")], check=True)


def test_every_repository_in_a_large_tree_is_found_once(world, mark):
    notice = world.python("""
        import os
        for i in range(400):
            for name in "objects", "refs", "a/b":
                os.makedirs(f"{i % 7}/{i}/{name}")
            open(f"{i % 7}/{i}/HEAD", "w")
            open(f"{i % 7}/{i}/config", "w").write("[core]pager=x")""", WRITE).err
    assert len(set(notice.splitlines())) == notice.count("\n") == notice.count("core.pager") == 400


def test_a_shared_directory_with_no_mask(world, mark):
    world.outside.chmod(0o1777)
    result = world.sh(TOOLS + "cd ../outside; repo x; monitor x/.git/config",
                      f"--allow-write={world.outside}", "--unprotect=./")
    assert result.code == 0 and "core.fsmonitor" in result.err


def test_a_process_that_stays_behind_cannot_plant_it_again(world, mark):
    inside(world, """repo x; monitor x/.git/config; cp x/.git/config c
        setsid timeout 20 sh -c 'while cp c d; do mv d x/.git/config; done' >/dev/null 2>&1 &""")
    assert not runs(world, mark, STATUS)


@pytest.mark.parametrize("victim", ["nsbox", "monitor"])
def test_after_kill_9(world, mark, victim):
    process = world.start(WRITE, "--", "sh", "-c",
                          TOOLS + "repo x; monitor x/.git/config; echo up; read x")
    assert process.line() == "up"
    children = world.path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    [monitor] = [pid for pid in children if "monitor" in world.read(f"/proc/{pid}/comm")]
    os.kill(process.pid if victim == "nsbox" else int(monitor), 9)
    wait_until(world.path("x/.git/config.nsbox-aside").exists, "the config is set aside")
    assert not runs(world, mark, STATUS)


def two_branches(world, change, options=""):
    host(world, f"""repo . {options}; mkdir .vscode; echo 1 > '.vscode/my tasks'
        echo 1 > .vscode/old; echo 1 > code; git add .; git commit -qm one
        git switch -qc theirs; {change}; git add -A; git commit -qm two; git switch -q main""")


@pytest.mark.parametrize("change, options, version", [
    ("echo 2 > '.vscode/my tasks'", "", 2),
    ("echo 2 > '.vscode/my tasks'", "--object-format=sha256", 4),
    ("rm .vscode/old", "", 2),
    ("echo 2 > .vscode/new", "", 2),
])
def test_a_protected_file_that_could_not_follow(world, change, options, version):
    two_branches(world, change, options)
    host(world, f"git update-index --index-version {version}")
    notice = inside(world, "git switch theirs >/dev/null 2>&1 || true")
    assert notice.startswith("nsbox: git's index has moved on") and notice.count("\n") == 1
    assert host(world, "git status --short") != ""
    follow_advice(world, notice)
    assert host(world, "git status --short") == ""


@pytest.mark.parametrize("before, during", [
    ("true", "git switch -q theirs"),
    ("echo mine > .vscode/old", "git switch -q theirs"),
    ("echo 3 > .vscode/old; touch .vscode/new", "git add -A; git commit -qm mine"),
    ("echo 3 > .vscode/old; git add -A", "git reset -q"),
    ("true", "git rm -q --cached .vscode/old; git commit -qm untrack"),
])
def test_no_false_alarm_about_the_index(world, before, during):
    two_branches(world, "echo 2 > code")
    host(world, before)
    assert inside(world, during) == ""
