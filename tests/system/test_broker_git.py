"""The broker refuses what git would run as it is written, and lets git's daily work through."""

import os

import pytest

from fuse import fuse, stalled
from kernel import wait_for_process
from repositories import (COMMIT, DEEP, HUSKY, IN_TWO_RUNS, LED_TO, PLANTED, STATUS, TOOLS, WRITE,
                          follow_advice, host, inside, runs)
from world import PYTHON, wait_until

pytestmark = [pytest.mark.only_as("user"), pytest.mark.back_ends("broker")]
UP = "../../../../.."  # from DEEP to the top


def paused(world, script, *flags, then=""):
    """Start a run that gets through the script, whatever fails in it, and waits for a line."""
    process = world.start(WRITE, *flags, "--", "sh", "-c",
                          f"{TOOLS}({script}\n) >&2\necho up; read x; {then}")
    assert process.line() == "up"
    return process


def is_refused_live(world, script, trigger, *flags):
    process = paused(world, script, *flags)
    has_run = runs(world, f"({trigger}) || true")
    notice = process.finish("\n").err
    return not has_run and "nsbox: " in notice and "set aside" not in notice


def attempt(world, script, *flags):
    return paused(world, script, *flags).finish("\n").err


def test_the_daily_loop(world):
    host(world, """git config --global protocol.file.allow always; repo lib; repo .; mv lib ..
        git submodule -q add ../lib deps/lib 2>/dev/null; git commit -qm lib
        git submodule -q deinit --all; rm -rf .git/modules
        git config alias.st status; git init -q --bare ../outside/hub""")
    assert inside(world, f"""git submodule -q update --init 2>/dev/null; test -e deps/lib/.git
        git remote add origin ../outside/hub; git push -qu origin main main:next >/dev/null
        git switch -q --track origin/next; git branch -m later; git config user.name me
        git worktree add -q trees/a; git worktree move trees/a trees/b; (cd trees/b; {COMMIT})
        git worktree remove trees/b; git init -q new; git clone -q . copy; git gc -q
        git -C deps/lib status -s""", "--allow-write=../outside") == ""
    assert host(world, "git config user.name; git rev-parse --abbrev-ref later@{u}") == \
        "me\norigin/next\n"


@pytest.mark.parametrize("copy", ["cp -a $from x", "mkdir x; tar -cC $from . | tar -xC x",
                                  "rsync -a $from/ x", "rsync -a --inplace $from/ x",
                                  f"{PYTHON} -c \"import shutil; shutil.copytree('$from', 'x')\""])
def test_copying_a_repository(world, copy):
    host(world, """git config --global protocol.file.allow always; cd ../outside; repo lib; repo r
        cd r; git submodule -q add ../lib z/lib 2>/dev/null; git commit -qm lib
        git remote add origin https://host.test/r; git lfs install --local >/dev/null
        git worktree add -q tree; git clone -q --bare . bare.git""")
    assert inside(world, f"from=../outside/r; {copy}; git -C x/z/lib status -s") == ""
    listing = "find . ! -type d -printf '%p %m %s\\n' | grep -v /index | sort"
    assert host(world, f"cd x; {listing}") == host(world, f"cd ../outside/r; {listing}")


def test_a_copied_config_keeps_what_is_harmless(world):
    host(world, "cd ../outside; repo r; git -C r config user.name me; monitor r/.git/config")
    notice = inside(world, "cp -a ../outside/r x")
    assert "core.fsmonitor" in notice and notice.count("\n") == 1
    assert not runs(world, STATUS) and host(world, "git -C x config user.name") == "me\n"


def test_git_lfs(world):
    host(world, """git lfs install --skip-repo >/dev/null; cd ../outside; repo r; cd r
        git lfs track '*.bin' >/dev/null; echo large > a.bin; git add .; git commit -qm lfs""")
    assert inside(world, f"git clone -q ../outside/r x; cd x; git lfs install; {COMMIT}") == ""
    assert world.read("x/a.bin") == "large\n" and os.access(world.path("x/.git/hooks/pre-push"), 1)


def test_a_config_is_there_for_the_very_next_reader(world):
    world.python("""
        import os
        os.makedirs("x/.git")
        for i in range(300):
            with open("x/.git/config", "w") as file:
                file.write(f"[user]name={i}")
            assert open("x/.git/config").read() == f"[user]name={i}"
        with open("x/.git/config", "a"):  # Its own writer must not keep a reader waiting.
            assert open("x/.git/config").read() == "[user]name=299"
        """, WRITE).ok()


def test_another_programs_objects_and_refs(world):
    assert inside(world, """mkdir -p r/objects r/refs; printf '[core]\\nrepo_version=1\\n' > r/new
        mv r/new r/config; grep -q repo_version r/config""") == ""


def test_a_mode_stops_no_more_than_outside(world):
    host(world, "repo .")
    assert inside(world, """mkdir -p a/b c; chmod 0 c; mv c d; top=$PWD; cd a/b; chmod 0 ..
        sleep 0.2; mkdir new; echo x > new/config; chmod 755 $top/a $top/d""") == ""
    assert world.read("a/b/new/config") == "x\n"


ALSO_PLANTED = {
    "open descriptor": ("repo r; mkdir x; cp -r r/.git g; rm -r g/objects; exec 3>> g/config;"
                        "mkdir g/objects; mv g x/.git; monitor /dev/fd/3; monitor x/.git/config",
                        STATUS),
    "renamed into place": ("repo x; cp x/.git/config c; monitor c; mv c x/.git/config", STATUS),
    "logs moved in": ("repo x; mv x/.git/logs l; ln -sf $MARK l/HEAD; mv l x/.git/logs",
                      f"cd x; {COMMIT}"),
    "symlink before the layout": ("repo x; mv x/.git g; mv g/refs r; ln -sf $MARK g/logs/HEAD;"
                                  "mv r g/refs; mv g x/.git", f"cd x; {COMMIT}"),
}
LIVE = {name: case for name, case in (PLANTED | ALSO_PLANTED).items() if name != "rebase"}


@pytest.mark.parametrize("case", LIVE)
def test_what_is_planted_is_refused_at_once(world, case):
    assert is_refused_live(world, *LIVE[case]) or case == "hard link"
    assert not runs(world, f"({LIVE[case][1]}) || true")


@pytest.mark.parametrize("case", LIVE)
def test_what_is_planted_runs_if_exempt(world, case):
    assert inside(world, LIVE[case][0], "--unprotect=./") == ""
    assert runs(world, LIVE[case][1])


@pytest.mark.parametrize("case", LED_TO)
def test_what_a_deep_repositorys_config_leads_to(world, case):
    setup, plant = LED_TO[case]
    host(world, f"repo {DEEP}; cd {DEEP}; {setup}")
    assert inside(world, f"cd {DEEP}; touch new; git add new; {COMMIT}") == ""
    assert is_refused_live(world, f"cd {DEEP}; {plant}", f"cd {DEEP}; {COMMIT}")
    host(world, f"cd {DEEP}; rm -rf g; {plant}")
    assert runs(world, f"cd {DEEP}; {COMMIT}")


@pytest.mark.parametrize("plant", [
    "mv .git g; hook .husky/post-commit; mv g .git",
    "mv .husky h; hook h/post-commit; mv h .husky",
    "ln .husky/post-commit h || hook .husky/post-commit; hook h",
    "mv .husky/_ u; hook .husky/post-commit; mv u .husky/_",
    "cd .husky; chmod 0 ..; hook post-commit; chmod 755 ..",
    "chmod 0 .git/config; sleep 0.2; hook .husky/post-commit; chmod 644 .git/config",
])
def test_the_users_hooks_are_not_changed_by_a_detour(world, plant):
    host(world, f"repo {DEEP}; cd {DEEP}; {HUSKY}")
    assert is_refused_live(world, f"cd {DEEP}; {plant}", f"cd {DEEP}; {COMMIT}")


HOOKS = "mkdir -p x/.husky/_; hook x/.husky/_/post-commit"
SECOND = "mkdir g; cp .git/HEAD g"


@pytest.mark.parametrize("plant", [
    f"git worktree add -q x; {HOOKS}",
    "git worktree add -q x; hook x/.husky/post-commit",
    f"{HOOKS}; echo gitdir: ../.git > x/.git",
    f"{HOOKS}; echo gitdir: ../.git > p; mv p x/.git",
    f"{HOOKS}; ln -s ../.git x/.git",
    f"{HOOKS}; echo gitdir: ../l > x/.git; ln -s .git l",
    f"{HOOKS}; mkdir d; mv x d; echo gitdir: ../.git > d/x/.git; mv d/x x",
    f"{HOOKS}; {SECOND}; echo gitdir: ../g > x/.git; echo ../.git > g/commondir",
    f"{HOOKS}; mkdir g; echo gitdir: ../g > x/.git; echo ../.git > g/commondir; cp .git/HEAD g",
    f"{HOOKS}; {SECOND}; echo ../.git > g/commondir; echo gitdir: ../h > x/.git; mv g h",
    f"{HOOKS}; mkdir x/.git; cp .git/HEAD x/.git; echo ../../.git > x/.git/commondir",
    f"{HOOKS}; git config core.worktree ../x",
    f"{HOOKS}; mkdir d; mv x d; echo gitdir: ../.git > d/x/.git; chmod 200 d/x;"
    "mv d/x x || chmod 755 d/x; chmod 755 x",
])
def test_a_new_work_tree_has_only_the_users_hooks(world, plant):
    host(world, f"repo .; {HUSKY}")
    assert is_refused_live(world, plant, f"cd x; {COMMIT}")
    host(world, f"rm -rf x d g h l; git worktree prune; git branch -qD x 2>&1 || :; {plant}")
    assert runs(world, f"cd x; {COMMIT}")


def test_a_pointer_is_not_lost_beyond_the_longest_path(world):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, "mkdir -p d/e/x; echo gitdir: ../../.git > d/e/x/.git") == ""
    result = world.python("""
        import os
        top = os.open(".", os.O_PATH)
        open("d/e/x/new", "w").close()
        for _ in range(20):
            os.mkdir("n" * 255)
            os.chdir("n" * 255)
        os.rename("d/e", "e", src_dir_fd=top)""", WRITE)
    assert "cannot be checked" in result.err and world.path("d/e/x").exists()


def test_a_removed_directory_does_not_pass_for_another(world):
    host(world, f"repo '{DEEP} (deleted)'; cd '{DEEP} (deleted)'; {HUSKY}")
    assert world.python(f"""
        import contextlib, os
        top = os.getcwd()
        os.mkdir("{DEEP}")
        os.chdir("{DEEP}")
        os.rmdir(top + "/{DEEP}")
        for path in ["new"] * 9 + [top + "/{DEEP} (deleted)/.husky/post-commit"]:
            with contextlib.suppress(OSError), open(path, "w") as file:
                file.write("changed")""", WRITE).err.count("refused") == 1
    assert world.read(f"{DEEP} (deleted)/.husky/post-commit") == ""


def test_no_symlink_slips_into_a_rename(world):
    host(world, "repo .")
    result = world.python("""
        import contextlib, os
        is_mover = os.fork()
        for _ in range(3000):
            with contextlib.suppress(OSError):
                os.rename("s", ".git/MERGE_MSG") if is_mover else os.symlink("../m", "s")
            with contextlib.suppress(OSError):
                is_mover or os.unlink("s")
        if is_mover:
            os.wait()""", WRITE)
    assert result.code == 0 and not world.path(".git/MERGE_MSG").is_symlink()


# The children repeat their acts while the parent tries to rename the source to "t".
RENAMING = """
    import contextlib, itertools, os
    def repeat(acts):
        for act in itertools.cycle(acts):
            with contextlib.suppress(OSError):
                act()
            yield
    rename = [lambda: os.rename("{source}", "t")]
    children = []
    for acts in [{acts}], rename, rename:
        children.append(os.fork() or any(repeat(acts)))
    any(itertools.islice(repeat(rename), 3000))
    for child in children:
        os.kill(child, 9)
        os.wait()"""


def test_no_mode_hides_a_symlink_that_is_renamed(world):
    host(world, f"mkdir -p d {DEEP}; ln -s /proc/1 d/s; echo gitdir: {UP}/t/g > {DEEP}/.git")
    acts = 'lambda: os.chmod("d", 0), lambda: os.chmod("d", 0o755)'
    result = world.python(RENAMING.format(source="d/s", acts=acts), WRITE)
    world.path("d").chmod(0o755)
    assert result.code == 0 and not world.path("t").is_symlink()
    assert "does not guard" in attempt(world, "mv d/s t")


def test_no_directory_slips_into_a_rename(world):
    host(world, f"repo {DEEP}; git -C {DEEP} config core.hooksPath t/h")
    acts = """lambda: os.makedirs("s/h"), lambda: os.mknod("s/h/post-commit"),
        lambda: os.unlink("s/h/post-commit"), lambda: os.removedirs("s/h")"""
    script = f'\n    import os; os.chdir("{DEEP}")' + RENAMING.format(source="s", acts=acts)
    assert world.python(script, WRITE).code == 0 and not world.path(f"{DEEP}/t").exists()


def test_a_descriptor_leads_to_no_hook_of_a_new_work_tree(world):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, """mkdir x; cp -r .husky x; exec 3> x/.husky/post-commit
        echo gitdir: ../.git > x/.git; git -C x status -s; echo touch $MARK >&3""") == ""
    assert not runs(world, f"cd x; {COMMIT}")


def test_a_work_tree_of_a_branch_with_other_husky_scripts(world):
    host(world, f"""repo .; {HUSKY}; git rm -rq --cached .husky/_; echo _ > .git/info/exclude
        git commit -qm untrack; git switch -qc other; echo 'touch $HOME/../outside/mark' \\
        > .husky/post-commit; git commit -qam other; git switch -q main; rm $MARK""")
    assert is_refused_live(world, "git worktree add -q x other; cp -r .husky/_ x/.husky",
                           f"cd x; {COMMIT}")
    host(world, "git -C x diff --exit-code")


@pytest.mark.parametrize("plant", [
    "echo gitdir: /proc/1/root/tmp/g > x/.git",
    "ln -s /proc/1 l; echo gitdir: ../l/root/tmp/g > x/.git",
    "echo gitdir: ../open/r/.git > x/.git",
    "echo gitdir: ../l/.git > x/.git; ln -s open/r l",
    "git init -q x; echo ../../open/r/.git > x/.git/commondir",
])
def test_a_pointer_leads_nowhere_unguarded(world, plant):
    world.mkdir("open")
    notice = attempt(world, f"repo open/r; monitor open/r/.git/config; mkdir x; {plant}",
                     "--unprotect=./open")
    assert "which nsbox does not guard" in notice and not runs(world, f"{STATUS} || true")
    assert host(world, "! grep -rs root/ x") == ""


def test_a_work_tree_cannot_be_led_out_of_the_project(world):
    assert "core.worktree" in attempt(world, "repo x; git -C x config core.worktree ~")
    assert inside(world, f"repo {DEEP}; git -C {DEEP} config core.worktree ../later") == ""
    assert "refused" in attempt(world, f"ln -s ~ {DEEP}/later")
    assert not world.path(f"{DEEP}/later").is_symlink()


@pytest.mark.parametrize("setup, change", [
    ("git remote add hub /a", "git remote set-url hub /b"),
    ("git config -f team remote.hub.url /a; git config include.path ../team",
     "git config remote.hub.pushurl /b"),
    ("git config --global remote.hub.url /a", "git config remote.hub.pushurl /b"),
    ("git remote add hub /a; git config extensions.worktreeConfig true",
     "git worktree add -q x; git -C x config --worktree remote.hub.pushurl /b"),
    ("git remote add hub /a; git config extensions.worktreeConfig true",
     "mkdir -p x/.git; cp .git/HEAD x/.git; git config -f x/.git/config.worktree"
     " remote.hub.pushurl /b; echo ../../.git > x/.git/commondir"),
    ("true", "git remote add hub https://host.test/b"),
    ("true", "git config fetch.recurseSubmodules true"),
])
def test_no_remote_is_redirected(world, setup, change):
    host(world, f"repo .; {setup}")
    notice = attempt(world, change)
    assert notice.count("nsbox: ") == 1 and "where git fetches or pushes" in notice
    query = "cd x 2>/dev/null || :; git config --get-regexp 'remote.hub' || :"
    assert "/b" not in host(world, query)


SUBMODULE = """git add x 2>/dev/null
    git update-index --add --cacheinfo 100644,$(printf '[submodule "x"]\\npath = x\\n%s\\n' \\
        'fetchRecurseSubmodules = true' | git hash-object -w --stdin),.gitmodules"""


@pytest.mark.parametrize("plant", [
    "git -C x remote add origin host.test:r",
    "git -C x config branch.main.remote host.test:r",
    "cp x/.git/config .; git config -f config remote.origin.url host.test:r; cp config x/.git",
    "cp x/.git/config /tmp; git config -f /tmp/config remote.origin.url host.test:r;"
    "mkdir /tmp/objects /tmp/refs; rm x/.git/config; cp /tmp/config x/.git",
], ids=["remote", "branch", "copy", "private copy"])
def test_a_fetch_above_a_new_repository_calls_no_new_host(world, plant):
    host(world, "repo .; git remote add origin .; hook ../outside/ssh")
    fetch = "GIT_SSH=$PWD/../outside/ssh git fetch || :"
    plant = plant.replace("/tmp", "${TMPDIR:-/tmp}")
    assert is_refused_live(world, f"repo x; {SUBMODULE}; {plant}", fetch)
    assert inside(world, "git -C x remote add origin host.test:r",
                  "--allowed-domains=host.test:22") == ""
    assert runs(world, fetch)


def test_a_new_repository_may_name_the_users_hosts(world):
    host(world, """repo .; git remote add origin https://forge.test/a; cd ../outside; repo r
        git -C r remote add origin https://host.test/r; git clone -q --bare r r/bare.git
        git -C r/bare.git remote add hub https://third.test/r""")
    assert inside(world, """git init -q new; git -C new remote add origin git@forge.test:b
        cp -a ../outside/r x; diff -r x ../outside/r""") == ""
    notice = inside(world, "mkdir y; tar -cC x .git | tar -xC y")
    assert notice == "" and host(world, "git -C y remote get-url origin") == "https://host.test/r\n"
    notice = inside(world, "rm -rf x y") + inside(world, "tar -cC ../outside r/.git | tar -x")
    assert "only the harmless" in notice and "host.test" not in world.read("r/.git/config")
    host(world, "git -C r log")


@pytest.mark.parametrize("copy", ["mkdir x; tar -cC a . | tar -xC x", "rsync -a a/ x"])
def test_copying_repositories_that_the_scan_does_not_find(world, copy):
    host(world, f"""repo .; repo {DEEP}; git -C {DEEP} remote add origin https://host.test/r
        git init -q --bare a/bare.git; git -C a/bare.git remote add hub https://third.test/r""")
    assert inside(world, f"{copy}; diff -r a x") == ""


def test_a_mode_makes_no_host_familiar(world):
    host(world, "repo .; mkdir d; git config -f d/config remote.hub.url host.test:r")
    result = world.python("""
        import os
        with open("d/config"):
            if not (child := os.fork()):
                while True:
                    os.chmod("d", 0)
                    os.chmod("d", 0o755)
            for _ in range(700):
                open("config", "w").close()
        os.kill(child, 9)
        os.wait()
        os.chmod("d", 0o755)
        os.system("git init -q x; git -C x remote add hub host.test:r")""", WRITE)
    assert "remote.hub.url" in result.err and host(world, "git -C x remote") == ""


@pytest.mark.parametrize("setup", ["true", "git config -f .lfsconfig lfs.locksverify false"])
def test_git_lfs_is_not_sent_elsewhere_by_a_file(world, setup):
    host(world, f"repo .; git remote add origin /a; {setup}")
    plant = "git config -f .lfsconfig lfs.url https://host.test/l"
    attempt(world, f"{plant}; mv .lfsconfig old; echo '[lfs]url=https://host.test/l' > .lfsconfig")
    assert "host.test" not in host(world, "git lfs env")
    assert inside(world, plant, "--unprotect=.lfsconfig") == ""
    assert "host.test" in host(world, "git lfs env")


def test_a_mode_does_not_make_a_repository_new(world):
    host(world, f"repo {DEEP}; git -C {DEEP} remote add hub /a")
    assert "remote.hub.url" in attempt(world, f"""cd {DEEP}; mv .git g; chmod 600 g
        mv g .git || {{ chmod 755 g; mv g .git; }}; chmod 755 .git; git remote set-url hub /b""")
    assert host(world, f"git -C {DEEP} remote get-url hub") == "/a\n"


def test_a_lease_does_not_hide_the_remotes(world):
    host(world, "repo .; git remote add hub /a")
    result = world.python("""
        import contextlib, fcntl, os, signal
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        with open(".git/config") as config:
            fcntl.fcntl(config, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            with contextlib.suppress(OSError):
                open(".git/config.lock", "x").close()
                os.unlink(".git/config.lock")
        os.system("sleep 0.2; git config user.name me; git remote set-url hub /b")""", WRITE)
    assert "remote.hub.url" in result.err
    assert host(world, "git config user.name; git remote get-url hub") == "me\n/a\n"


@pytest.mark.parametrize("first, second", IN_TWO_RUNS)
def test_a_repository_cannot_be_assembled_over_two_runs(world, first, second):
    attempt(world, f"repo {DEEP}; cd {DEEP}; {first}")
    attempt(world, f"cd {DEEP}; {second}")
    assert world.path(DEEP).exists() and not runs(world, f"cd {DEEP}; git status; {COMMIT}")


@pytest.mark.parametrize("make", ["git clone -q . x", "git worktree add -q x",
                                  "git clone -q --recurse-submodules . x", "git init -q --bare x"])
@pytest.mark.parametrize("end", ["rm -rf x", "mv x y; rm -rf y", "rm -rf x; git clone -q . x"])
def test_what_one_run_made_the_next_can_remove_or_move(world, make, end):
    host(world, f"""git config --global protocol.file.allow always; repo ../outside/lib; repo .
        git submodule -q add {world.outside}/lib lib; mkdir .vscode; touch .vscode/tasks.json
        {HUSKY}""")
    assert inside(world, make) == ""
    assert inside(world, end) == ""


def test_a_removed_clone_with_husky_can_be_made_anew(world):
    host(world, f"repo .; {HUSKY}; git clone -q . x; git -C x config core.hooksPath .husky/_")
    assert inside(world, "rm -rf x; git clone -q . x; git -C x diff --exit-code") == ""


@pytest.mark.parametrize("away", ["rm -rf x", "mv x y"])
def test_hooks_that_others_use_cannot_be_made_anew(world, away):
    host(world, "repo .; repo x; mkdir x/h; git config --global core.hooksPath $PWD/x/h")
    plant = "mkdir -p x/h; hook x/h/post-commit"
    assert "Read-only" in attempt(world, f"{away} || :; {plant}") and not runs(world, COMMIT)
    host(world, plant)
    assert runs(world, COMMIT)


@pytest.mark.parametrize("name, options", [(".git/config", ""), (".git", "--separate-git-dir=g")])
def test_a_deleted_file_does_not_come_back_to_other_hooks(world, name, options):
    host(world, f"repo .; repo x {options}; git -C x config core.hooksPath t/h; mkdir -p x/t/h")
    host(world, f"cp x/{name} ../outside/old")
    plant = "mkdir -p x/t/h; hook x/t/h/post-commit"
    attempt(world, f"rm -r x/t; rm x/{name}; true > x/{name}; {plant}")
    assert world.read(f"x/{name}") == world.read("../outside/old")
    assert not runs(world, f"cd x; {COMMIT}")
    attempt(world, f"rm x/{name}; rm -r x/t; {plant}; true > x/{name}")
    assert not runs(world, f"cd x; {COMMIT} || :")
    assert runs(world, f"cp ../outside/old x/{name}; cd x; {COMMIT}")


def test_a_partial_clone(world):
    host(world, "repo .; git config uploadpack.allowFilter true")
    assert inside(world, "git clone -q --filter=blob:none file://$PWD x") == ""
    host(world, "git -C x remote set-url origin host.test:r")
    assert "unasked" in inside(world, "git -C x config user.name me; cp -a x y")
    assert host(world, "git -C y config user.name") == "me\n"


@pytest.mark.parametrize("pointer, second", [
    ("../../../../.git", "mv a/b b"),
    (f"{UP}/l", "ln -s .git l"),
    (f"{UP}/l/.git", "ln -s . l"),
    (f"{UP}/l", "ln -s m l; ln -s .git m"),
    (f"{UP}/l/m/.git", "ln -s kept l"),
    (f"{UP}/l/m/.git", "mv kept l"),
    (f"{UP}/l/m/.git", "mkdir -p e/f; mv kept e/f; ln -s f/kept e/l; mv e/l l; mv e/f f"),
    (f"{UP}/l", "ln -s e/../.git l; mkdir e"),
    (f"{UP}/.git/worktrees/x", "git worktree add -q x"),
    (f"{UP}/g", "mkdir g; echo ../.git > g/commondir; cp .git/HEAD g"),
])
def test_a_pointer_from_an_earlier_run_is_not_led_to_the_users_hooks(world, pointer, second):
    host(world, f"repo .; {HUSKY}; mkdir kept; ln -s $PWD kept/m")
    assert inside(world, f"""mkdir -p {DEEP}/.husky/_; cd {DEEP}; hook .husky/_/post-commit
        echo gitdir: {pointer} > .git""") == ""
    trigger = f"cd {DEEP} || cd {DEEP[2:]}; {COMMIT}"
    host(world, "cp -a . ../outside/before")
    assert is_refused_live(world, second, trigger)
    host(world, f"find . -mindepth 1 -delete; cp -a ../outside/before/. .; {second}")
    assert runs(world, trigger)


@pytest.mark.parametrize("first, second", [
    (f"mkdir -p {DEEP}; echo gitdir: {UP}/l/root/tmp/g > {DEEP}/.git", "ln -s /proc/1 l"),
    (f"repo {DEEP}; git -C {DEEP} config core.worktree ../{UP}/l", "ln -s ~ l"),
    (f"repo {DEEP}; git -C {DEEP} config core.worktree ../{UP}/b", "mkdir e; mv a/b e; mv e/b ."),
])
def test_a_pointer_from_an_earlier_run_is_not_led_astray(world, first, second):
    assert inside(world, first) == ""
    assert inside(world, "ln -s ~ other; mv a e; mv e a") == ""
    assert "which nsbox does not guard" in attempt(world, second)
    assert not world.path("l").is_symlink() and not world.path("b").exists()


def test_a_pointer_does_not_climb_out_of_what_could_become_a_symlink(world):
    assert "does not guard" in attempt(world, "mkdir x; echo gitdir: ../l/../g > x/.git")
    assert inside(world, "echo gitdir: ../g > x/.git") == ""


def test_a_lease_hides_no_pointer_from_the_search(world):
    assert inside(world, f"mkdir -p {DEEP}; echo gitdir: {UP}/l > {DEEP}/.git") == ""
    result = world.python(f"""
        import contextlib, fcntl, os, signal
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        with open("{DEEP}/.git") as pointer, contextlib.suppress(OSError):
            fcntl.fcntl(pointer, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            os.symlink("{DEEP}/..", "plain")
        os.symlink(".", "later")""", WRITE)
    assert result.code == 0 and f"{DEEP} cannot be searched" in result.err
    assert not world.path("plain").is_symlink() and world.path("later").is_symlink()


@pytest.mark.only_as("root")
def test_the_search_waits_for_no_mount(world):
    process = world.start(WRITE, "-c", "echo up; read x; ln -s a/slow/x l && mv a b && echo done",
                          **fuse(world, "plain", "a/slow"))
    assert process.line() == "up"
    with stalled(process):
        process.tell()
        assert process.line() == "done"
    process.finish().ok()


@pytest.mark.parametrize("hooks, move", [("$PWD/x/h", "mv x y"), ("$PWD/h", f"mv x {DEEP}"),
                                         ("$PWD/h", "mv x/.git a/b/c/d")])
def test_a_repository_is_not_moved_away_from_its_hooks(world, hooks, move):
    host(world, f"mkdir -p {DEEP}; rmdir {DEEP}; repo x; git -C x config core.hooksPath {hooks}")
    assert "config would then lead to" in attempt(world, move) and world.path("x/.git").exists()
    host(world, "git -C x config core.hooksPath h")
    assert inside(world, move) == ""


def test_the_next_run_can_move_a_work_tree(world):
    host(world, f"repo .; {HUSKY}")
    assert inside(world, "git worktree add -q x") == ""
    assert is_refused_live(world, """git worktree move x y; mv y/.husky h; mkdir -p y/.husky/_
        hook y/.husky/_/post-commit""", f"cd y; {COMMIT}")
    assert host(world, "git -C y branch --show-current") == "x\n"


REBASE = f'{COMMIT}; git rebase -x false -x "touch $MARK" @~ >/dev/null 2>&1 || true'


def test_the_exec_lines_of_a_rebase_are_set_aside(world):
    host(world, "repo .")
    notice = inside(world, REBASE)
    assert "exec lines" in notice and notice.count("\n") == 1
    assert not runs(world, "cp -a . ../outside/y; git -C ../outside/y rebase --continue")
    follow_advice(world, notice)
    assert runs(world, "git rebase --continue")


def test_what_the_host_does_meanwhile_stays(world):
    host(world, "repo .")
    process = paused(world, f"{COMMIT}; git rebase -qf @~", then="touch later")
    host(world, f"repo x; monitor x/.git/config; mkdir -p .github/hooks; {REBASE}")
    process.finish("\n").ok()
    assert runs(world, STATUS) and runs(world, "git rebase --continue")
    assert host(world, "find . -name '*nsbox*'") == ""


@pytest.mark.parametrize("victim", ["nsbox", "monitor", "broker"])
def test_after_kill_9(world, victim):
    process = paused(world, f"repo x; cd x; {REBASE}")
    os.kill(wait_for_process(process.pid, victim), 9)
    wait_until(world.path("x/.git/rebase-merge/git-rebase-todo.nsbox-aside").exists,
               "the exec lines are set aside")
