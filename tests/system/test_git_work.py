"""Honest work with git stays as it is, with the broker and with placeholders."""

import pytest

from fuse import fuse
from repositories import COMMIT, DEEP, HUSKY, TOOLS, WRITE, follow_advice, host, inside, runs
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


@pytest.mark.parametrize("copy", ["cp -a r x", "mkdir x; tar -cC r . | tar -xC x"])
def test_copying_a_repository_that_has_no_hooks_directory(world, copy):
    host(world, "repo r --template=")
    assert inside(world, copy) == ""
    host(world, f"cd x; {COMMIT}")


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


@pytest.mark.parametrize("name", ["objects", "objects/pack", "objects/info/packs", "lfs/objects",
                                  "modules/lib", "modules/lib/info/exclude"])
def test_the_users_own_symlinks_stay(world, name):
    host(world, f"""repo ../outside/lib; repo .; mkdir -p .git/lfs/objects
        git -c protocol.file.allow=always submodule -q add {world.outside}/lib; git gc -q
        git -C lib config --unset core.worktree; mv .git/{name} store; ln -s $PWD/store .git/{name}
        """)
    assert inside(world, f"""{COMMIT}; (cd lib; {COMMIT})
        for d in objects objects/info lfs modules; do touch .git/$d/new; done""") == ""
    host(world, f"test -L .git/{name}; git log")


def test_no_old_symlink_is_moved_to_where_gc_empties_it(world):
    host(world, "repo .; echo mine > ../outside/kept")
    assert inside(world, f"mkdir w; ln -s {world.outside} w/w") == ""
    assert "nsbox: " in inside(world, "mv w .git/worktrees || :")
    host(world, "git gc -q")
    assert world.read("../outside/kept") == "mine\n"


@pytest.mark.parametrize("symlink", ["hooks", "hooks/post-commit"])
def test_a_repository_and_its_submodule_keep_the_templates_symlinks(world, symlink):
    host(world, f"""repo ../outside/lib; mkdir -p ~/hooks ~/template/$(dirname {symlink})
        hook ~/hooks/post-commit; ln -s ~/{symlink} ~/template/{symlink}
        git config --global init.templateDir '~/template'
        git config --global protocol.file.allow always""")
    assert inside(world, f"git init -q x; git -C x submodule -q add {world.outside}/lib") == ""
    assert runs(world, f"cd x; {COMMIT}") and runs(world, f"cd x/lib; {COMMIT}")


def test_a_huge_config_does_not_keep_the_run_from_ending(world):
    notice = inside(world, """repo x; mv x/.git/config .; monitor config
        (echo '[remote "o"]'; yes promisor | head -400000) >> config; cp config x/.git""")
    assert "nsbox: " in notice and not runs(world, "git -C x status")


# Git adds no such path, so this edits the file. The mark lies beside the project.
FORGE = """mkdir -p XX/outside; touch XX/outside/mark; git add XX; rm -r XX
    test -z "$split" || git update-index --split-index; sed -i s,XX/,../, .git/*index*"""


@pytest.mark.parametrize("plant", [
    FORGE, f"split=yes; {FORGE}",
    "git hash-object -w --stdin </dev/null; mv .git g; mv g/refs r; cp ../outside/index g;"
    "mv r g/refs; echo gitdir: g > .git",
], ids=["plain", "split", "assembled"])
def test_an_index_leads_no_checkout_out_of_the_project(world, plant):
    host(world, f"cd ../outside; repo .; {FORGE}; mv .git/index .")
    notice = inside(world, f"repo .; {plant}")
    assert "forged or damaged index" in notice and notice.count("\n") == 1
    assert not runs(world, "git restore .")
    follow_advice(world, notice)
    assert runs(world, "git restore .")


@pytest.mark.parametrize("plant", [FORGE, "touch f; git add f"], ids=["forged", "honest"])
def test_a_shared_index_is_checked_in_any_spelling(world, plant):
    host(world, f"cd ../outside; repo {DEEP}; cd {DEEP}; {plant}; mv .git/index .git/s")
    result = world.sh(f"cd mnt/{DEEP}/.git; mv s SharedIndex.1; test -f sharedindex.1",
                      WRITE, **fuse(world, "stable", "mnt"))
    assert result.code == 0 and ("forged or damaged index" in result.err) == (plant == FORGE)
    assert world.path(f"../outside/{DEEP}/.git/SharedIndex.1").exists() == (plant != FORGE)


@pytest.mark.back_ends("broker")
def test_honest_work_with_sha256_is_silent(world):
    host(world, "repo . --object-format=sha256; touch f; git add f; git commit -qm f")
    assert inside(world, "git clone -q . x; git -C x worktree add -q ../y; cp -a x z") == ""
    assert inside(world, "git worktree add -q w; mv z moved; rm -rf x y") == ""


def test_there_can_be_more_indexes_than_descriptors(world):
    host(world, "git init -q --template= t; mkdir t/.git/hooks; touch t/f; git -C t add f")
    result = world.sh(TOOLS + f"for i in $(seq 140); do cp -r t $i; done; repo x; cd x; {FORGE}",
                      WRITE, through=["prlimit", "--nofile=128"])
    assert result.code == 0 and result.err.count("\n") == 1
    assert "x/.git: a forged or damaged index" in result.err


@pytest.mark.parametrize("index, change", [
    (".git/index", "rm .git/config"),
    (".git/index", "mv .git/config c; git config -f c --unset extensions.objectFormat;"
                   "mv .git/refs r; mv .git g; mv c g/config; mv r g/refs; mv g .git"),
    (".git/worktrees/w/index", "rm .git/config"),
    (".git/worktrees/w/index", "repo ../s; echo ../../../../s/.git > .git/worktrees/w/commondir"),
], ids=["removed", "replaced", "shared", "led elsewhere"])
def test_an_old_index_is_checked_when_its_object_format_changes(world, index, change):
    host(world, f"""repo {DEEP} --object-format=sha256; cd {DEEP}; touch f; git add f
        git commit -qm f; git worktree add -q w""")
    assert inside(world, f"cd {DEEP}; touch new") == ""
    assert "forged or damaged index" in inside(world, f"cd {DEEP}; {change}")
    assert not world.path(f"{DEEP}/{index}").exists()


@pytest.mark.parametrize("change", ["mv r old; repo r", "mv r old; ln -s old r"])
def test_an_index_is_checked_when_its_repository_could_be_swapped(world, change):
    host(world, f"""mkdir -p {DEEP}; cd {DEEP}; repo r --object-format=sha256; cd r; touch f
        git add f; git commit -qm f; git worktree add -q ../w; mv .git/worktrees/w ../g
        echo ../r/.git > ../g/commondir; echo gitdir: ../g > ../w/.git""")
    assert inside(world, f"git -C {DEEP}/w rm -q --cached f; git -C {DEEP}/w add f") == ""
    assert "/g: a forged or damaged index" in inside(world, f"cd {DEEP}; {change}")


def test_an_index_keeps_no_second_name(world):
    host(world, "repo .; touch f; git add f")
    assert "hard link index" in inside(world, "ln .git/index twin")
    assert inside(world, "echo > twin") == "" and host(world, "git ls-files") == "f\n"


def test_every_kind_of_honest_index_stays(world):
    assert inside(world, """for format in sha1 sha256; do for version in 2 4; do
        (repo $format$version --object-format=$format; cd $format$version
        git config index.version $version; git config index.threads 3; rm -f .git/index
        git config core.untrackedCache true; mkdir d .gitx; touch d/a d/b d/..c .gitx/e f g
        git add d .gitx f; git add -N g; git status -s; cp -a . ../$format$version.copy
        git update-index --split-index; git rm -qf d/a)
        done; done""") == ""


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
