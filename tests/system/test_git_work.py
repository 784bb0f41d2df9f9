"""Honest work with git stays as it is, with the broker and with placeholders."""

import pytest

from repositories import COMMIT, DEEP, HUSKY, WRITE, follow_advice, host, inside, runs
from world import PYTHON

pytestmark = pytest.mark.back_ends("broker", "placeholders")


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


def test_libgit2s_work_is_untouched_and_silent(world):
    host(world, "repo ../outside/up; repo ../outside/lib")
    result = world.run(WRITE, "--", PYTHON, "-c", f"""import pygit2
pygit2.init_repository("bare", bare=True)
clone = pygit2.clone_repository("{world.outside}/up", "clone")
clone.remotes.create("other", "https://host.test/r")
clone.add_worktree("second", "second")
clone.add_submodule("{world.outside}/lib", "lib")""")
    assert (result.code, result.err) == (0, "")


def test_an_honest_work_tree_keeps_the_users_hooks(world):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, "git worktree add -q x") == ""


def test_the_users_own_rebase_is_left_alone(world):
    host(world, f'repo .; {COMMIT}; git rebase -x false -x "touch $MARK" @~ >/dev/null 2>&1 || :')
    assert inside(world, "git status") == ""
    assert runs(world, "git rebase --continue")


@pytest.mark.back_ends("placeholders")
def test_other_programs_files_are_left_alone(world):
    assert inside(world, """mkdir -p objects refs hooks; echo '[server] port = 1' > config
        hook hooks/use.js""") == ""


@pytest.mark.parametrize("name, target", [
    ("worktrees/w", ""), ("worktrees/w~", ""), ("modules/deps/m", ""), ("lfs/objects", ""),
    ("objects/aa", ""), ("objects/info/commit-graph", "kept")])
@pytest.mark.parametrize("around", ["cd .git; {}", "mv .git g; cd g; mv refs r; {}; mv r refs"],
                         ids=["in place", "assembled"])
def test_no_symlink_leads_gc_out_of_the_project(world, name, target, around):
    host(world, f"repo {DEEP}; echo mine > ../outside/kept")
    plant = f"rm -rf {name}; mkdir -p $(dirname {name}); ln -s {world.outside}/{target} {name}"
    assert "nsbox: " in inside(world, f"cd {DEEP}; ({around.format(plant)}) || :")
    host(world, f"""cd {DEEP}/.git 2>/dev/null || cd {DEEP}/g; test -e refs || exit 0
        test ! -L {name}; git gc -q""")
    assert world.read("../outside/kept") == "mine\n"
    assert inside(world, f"repo x; cd x/.git; {plant}", "--unprotect=x/") == ""


@pytest.mark.parametrize("symlink", ["hooks", "hooks/post-commit"])
def test_a_repository_and_its_submodule_keep_the_templates_symlinks(world, symlink):
    host(world, f"""repo ../outside/lib; mkdir -p ~/hooks ~/template/$(dirname {symlink})
        hook ~/hooks/post-commit; ln -s ~/{symlink} ~/template/{symlink}
        git config --global init.templateDir '~/template'
        git config --global protocol.file.allow always""")
    assert inside(world, f"git init -q x; git -C x submodule -q add {world.outside}/lib") == ""
    assert runs(world, f"cd x; {COMMIT}") and runs(world, f"cd x/lib; {COMMIT}")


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
