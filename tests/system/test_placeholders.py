"""The mount monitor: placeholders leave the project clean, and masks outlast the host's edits.

Every test runs twice, in the scratch directory and on a btrfs image.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from inside import Inside
from kernel import is_dead, paused, processes_in, wait_for_process
from world import PATIENCE, PYTHON, World, only_placeholders, wait_until

pytestmark = only_placeholders

FLAGS = "--allow-write=.", "--deny-write=.env", "--deny-write=src/generated/x"
GIT_AT_WORK = """
    git status --porcelain --untracked-files=all
    echo more >> src/file; touch junk; git stash -qu; git stash pop -q
    git clean -fd; git add -A; git commit -qm second; git gc -q
    git status --porcelain; git ls-files"""


CLONE_NEWNS = 0x20000


@pytest.fixture(scope="module")
def mounts():
    """A directory to mount in. This process is in a mount namespace of its own meanwhile."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/mnt") as before, tempfile.TemporaryDirectory(
            prefix="nsbox-mounts-", dir="/var/tmp") as top:
        if libc.unshare(CLONE_NEWNS) != 0:
            pytest.skip("mounting this file system needs `sudo make test`")
        directory = os.getcwd()
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", top], check=True)
            yield Path(top)
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNS) == 0
            os.chdir(directory)


@pytest.fixture(scope="module")
def btrfs(mounts):
    script = "truncate -s 256M image; mkfs.btrfs -q image; mkdir btrfs; mount -o loop image btrfs"
    made = subprocess.run(["sh", "-ec", script], cwd=mounts, capture_output=True, text=True)
    if made.returncode != 0:
        pytest.skip(f"no btrfs image can be mounted here: {made.stderr.strip()}")
    return mounts / "btrfs"


@pytest.fixture(params=["scratch", "btrfs"])
def world(world, who, back_end, request):
    if request.param == "scratch":
        return world
    top = Path(tempfile.mkdtemp(dir=request.getfixturevalue("btrfs")))
    made = World(top, world.tools, world.uid, world.gid, back_end)
    world.cleanups.enter_context(made.cleanups)
    return made


@pytest.fixture
def repository(world):
    world.files("src/file")
    world.host("git init -q .; git add -A; git commit -qm first").ok()


def test_git_inside_does_not_see_placeholders(world, repository):
    assert world.sh(GIT_AT_WORK, *FLAGS).ok() == "Removing junk\nsrc/file\n"


def test_git_on_the_host_does_not_see_or_remove_placeholders(world, repository):
    inside = Inside(world, *FLAGS)
    assert world.host(GIT_AT_WORK).ok() == "Removing junk\nsrc/file\n"
    world.host("git worktree add -q ../outside/tree; git clone -q . ../outside/clone").ok()
    inside.expect_reserved(".env", ".bashrc", "src/generated", ".git/commondir")


def test_git_does_not_take_hidden_files_for_deleted(world, repository):
    shown = world.sh("touch new; git add -A 2>/dev/null; git diff --cached --name-status",
                     "--allow-write=.", "--deny-read=src")
    assert shown.ok() == "A\tnew\n"


def test_a_login_on_the_host_still_reads_the_profile(world):
    world.write("~/.profile", "echo from the profile")
    inside = Inside(world, "--allow-write=.", "--allow-write", world.home)
    inside.expect_reserved("~/.bash_profile", "~/.gitconfig")
    login = world.host("bash -lc true; git init -q ../outside; git -C ../outside status -s")
    assert login.ok().endswith("from the profile\n")


@pytest.mark.parametrize("script, flag, code", [
    ("true", "--timeout=30", 0), ("kill -KILL $$", "--timeout=30", -signal.SIGKILL),
    ("sleep 30", "--timeout=0.05s", 124), ("sleep 30 &", "--timeout=30", 0),
    ("true", "--chdir=absent", 125)])
def test_nothing_is_left_when_nsbox_returns(world, repository, script, flag, code):
    before = world.snapshot()
    assert world.start(*FLAGS, flag, "-c", script).wait(PATIENCE) == code
    assert world.snapshot() == before


def test_nothing_is_left_by_one_run_after_another(world, repository):
    before = world.snapshot()
    for _ in range(4):
        world.sh("test -L .env", *FLAGS).ok()
        assert world.snapshot() == before


def test_nothing_is_left_in_a_directory_that_the_command_made_unsearchable(world):
    world.sh("chmod 0 .", "--allow-write=.").ok()
    assert world.project.stat().st_mode & 0o777 == 0
    world.project.chmod(0o700)
    assert not list(world.project.iterdir())


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_is_left_soon_after_a_kill(world, repository, kill):
    before = world.snapshot()
    inside = Inside(world, *FLAGS)
    assert world.snapshot() != before
    kill(inside.process.pid, signal.SIGKILL)
    wait_until(lambda: not processes_in(world), "the mount monitor has exited")
    assert world.snapshot() == before


def test_after_a_power_cut_the_next_run_cleans_up(world, repository):
    before = world.snapshot()
    everything_dies = ["unshare", "--map-current-user", "--pid", "--mount-proc", "--kill-child"]
    inside = Inside(world, *FLAGS, through=everything_dies)
    pids = processes_in(world)
    for pid in pids:  # Stop them first, so that none sees another die.
        os.kill(pid, signal.SIGSTOP)
    inside.process.kill()
    inside.process.finish()
    wait_until(lambda: all(map(is_dead, pids)), "their locks are gone")
    assert world.snapshot() != before
    world.sh("true", *FLAGS).ok()
    assert world.snapshot() == before


@pytest.mark.parametrize("leaver", [0, 1])
def test_overlapping_runs_keep_each_others_protection(world, repository, leaver):
    before = world.snapshot()
    runs = [Inside(world, *FLAGS), Inside(world, "--allow-write=.", "--deny-write=.env")]
    runs.pop(leaver).leave()
    runs[0].expect_reserved(".env", ".bashrc", ".git/commondir")
    runs[0].leave()
    assert world.snapshot() == before


def test_a_run_with_fewer_rules_cannot_remove_anothers_protection(world):
    strict = Inside(world, "--allow-write=.", "--deny-write=.env")
    world.sh("rm -f .env .bashrc 2>/dev/null || true", "--allow-write=.").ok()
    wait_until(lambda: strict.attempt("stat .env") == "ENOENT" and os.path.lexists(
        world.path(".env")), "the name is reserved")
    strict.expect_reserved(".env", ".bashrc")


def test_clean_up_leaves_what_the_user_put_in_a_placeholders_place(world, repository):
    inside = Inside(world, *FLAGS)
    world.host("""
        echo mine > new; mv -f new .env
        : > new; mv -f new .bashrc
        ln -s nowhere new; mv -fT new .zshrc
        echo . > new; mv -f new .git/commondir""").ok()
    inside.process.finish()
    assert [world.read(name) for name in (".env", ".bashrc", ".git/commondir")] == [
        "mine\n", "", ".\n"]
    assert os.readlink(world.path(".zshrc")) == "nowhere"


def test_a_file_system_with_no_room_for_placeholders_is_refused_with_a_fix(world):
    full = world.mounting("mount -t tmpfs -o mode=755,nr_inodes=4 none ../outside")
    script = '"$@" -c "echo ran" || { code=$?; ls -A ../outside; exit $code; }'
    result = world.run("--allow-write", world.outside, through=[*full, "sh", "-c", script, "sh"])
    result.refused(world.outside, "No space", "unprotect")


REPLACEMENTS = {
    "renamed over": "echo new > ../outside/new; mv ../outside/new {0}",
    "renamed away": "mv {0} ../outside/old; echo new > ../outside/new; mv ../outside/new {0}",
    "backed up": "mv {0} {0}~; echo new > ../outside/new; mv -f ../outside/new {0}",
    # A placeholder takes the name if the shell is held up between its two steps.
    "recreated": "until rm {0} && (echo new > {0}) 2>/dev/null; do :; done",
}


@pytest.mark.parametrize("how", REPLACEMENTS)
@pytest.mark.parametrize("flag, act, answer", [
    ("--deny-write=sub/file", "truncate", "EROFS"), ("--deny-read=sub/file", "read", "EACCES")])
def test_a_file_that_the_host_replaces_is_remasked(world, how, flag, act, answer):
    world.files("sub/file")
    inside = Inside(world, "--allow-write=.", flag)
    for _ in range(3):
        world.host(REPLACEMENTS[how].format("sub/file")).ok()
        wait_until(lambda: inside.attempt(f"{act} sub/file") == answer, "the mask is back")
    inside.expect_fixed("sub/file", "sub")
    inside.leave()
    assert world.path("sub/file").is_file()


@pytest.mark.parametrize("script", [
    "rm -r ~/.aws; mkdir ~/.aws", "mv ~/.aws ~/old; mkdir ~/.aws", "mv ~ ~.old; mkdir -p ~/.aws"])
def test_a_hidden_directory_that_the_host_replaces_is_hidden_again(world, script):
    world.files("~/.aws/key")
    inside = Inside(world, f"--deny-read={world.home}/.aws")
    world.host(f"{script}; echo new > ~/.aws/key".replace("~.old", '"$HOME.old"')).ok()
    wait_until(lambda: inside.attempt("read ~/.aws/key") != "ok", "the mask is back")


def test_git_config_on_the_host_is_seen_inside_and_stays_protected(world, repository):
    inside = Inside(world, "--allow-write=.")
    world.host("git config user.name other").ok()
    wait_until(lambda: inside.attempt("touch .git/config") == "EROFS", "the mask is back")
    inside.expect_protected(".git/config")


@pytest.mark.parametrize("name", [".env", ".bashrc"])
def test_a_name_that_the_host_removes_is_reserved_again(world, name):
    world.files(".env")
    inside = Inside(world, *FLAGS[:2])
    world.path(name).unlink()
    wait_until(lambda: inside.attempt(f"rename {name} {name}x") == "EBUSY", "the name is reserved")
    inside.expect_reserved(name)
    inside.leave()
    assert os.listdir(world.project) == ([] if name == ".env" else [".env"])


def test_a_policy_with_no_reserved_name_is_remasked_without_placeholders(world):
    world.files("key")
    inside = Inside(world, "--allow-write=.", "--unprotect=.", "--deny-read=key")
    world.host("sed -i s/k/K/ key").ok()
    wait_until(lambda: inside.attempt("read key") == "EACCES", "the mask is back")
    assert os.listdir(world.project) == ["key"]
    inside.leave()


@pytest.mark.parametrize("flags", [(), ("--unprotect=.", "--deny-read=src/file")])
def test_a_sandbox_whose_writable_directory_the_host_moves_is_stopped(world, repository, flags):
    inside = Inside(world, "--allow-write=.", *flags)
    moved = world.project.rename(world.top / "moved")
    inside.process.wait(PATIENCE)
    inside.process.finish().fails(f"{world.project} was moved", "stopped")
    assert sorted(os.listdir(moved)) == [".git", "src"]


def test_a_sandbox_outlives_a_writable_directory_that_the_host_removes(world):
    world.files("cache/ file")
    inside = Inside(world, "--allow-write=cache", "--deny-read=file")
    world.host("rm -r cache; sed -i s/f/g/ file").ok()
    wait_until(lambda: inside.attempt("read file") == "EACCES", "the mask is back")
    inside.leave()


@pytest.mark.parametrize("script, name", [
    ("rm -rf .git; git init -q .", ".git/commondir"), ("rm -r src; mkdir src", "src/generated")])
def test_a_name_is_reserved_again_in_a_replaced_directory(world, repository, script, name):
    inside = Inside(world, *FLAGS)
    with paused(wait_for_process(inside.process.pid, "monitor")):  # It could catch git halfway.
        world.host(script).ok()
    wait_until(lambda: inside.attempt(f"rename {name} {name}x") == "EBUSY", "the name is reserved")
    inside.expect_reserved(name)
    inside.leave()
    assert not os.path.lexists(world.path(name))


def test_a_mount_that_the_host_renames_to_a_hidden_name_is_not_taken_for_its_mask(world):
    world.files("secrets/ docs/key")
    inside = Inside(world, "--allow-write=.", "--deny-read=secrets", "--deny-write=docs")
    inside.expect("read docs/key ok")
    world.host("mv -T docs secrets").ok()
    wait_until(lambda: inside.attempt("read secrets/key") != "ok", "the mask is back")
    inside.leave()


def test_a_command_cannot_keep_a_mask_off_with_an_unsearchable_directory(world):
    world.files("a/b/key")
    host = world.spawn("sh", "-ec", "read _; echo new > new; mv new key", cwd=world.path("a/b"))
    script = """cd a/b; chmod 0 ..; echo closed; read _
                while cat key > /dev/null 2>&1; do :; done; chmod 755 .."""
    sandbox = world.start("--allow-write=.", "--deny-read=a/b/key", "-c", script)
    assert sandbox.line() == "closed"
    host.finish("\n").ok()
    sandbox.finish("\n").ok()


def test_a_sandbox_outlives_a_host_that_keeps_remaking_masked_names(world):
    world.files(".vscode/ target")
    world.symlink(".zshrc", "target")
    inside = Inside(world, "--allow-write=.")
    for _ in range(300):
        for remove, make, name in ((os.rmdir, world.mkdir, ".vscode"),
                                   (os.unlink, lambda n: world.symlink(n, "target"), ".zshrc")):
            with contextlib.suppress(FileExistsError, NotADirectoryError):  # A placeholder came.
                remove(world.path(name))
                make(name)
    wait_until(lambda: inside.attempt("rename .zshrc other") == "EBUSY", "the mask is back")
    inside.leave()


LIBGIT2_COMMITS = """
import pygit2
repository = pygit2.Repository(pygit2.discover_repository("src"))
author = pygit2.Signature("test", "test@example.org")
head = repository.head.peel()
repository.create_commit("HEAD", author, author, "by libgit2", head.tree_id, [head.id])
print(repository.workdir, repository.status())"""


def test_libgit2_finds_the_repository_inside_and_on_the_host(world, repository):
    inside = Inside(world, *FLAGS)
    for process in (world.spawn(PYTHON, "-c", LIBGIT2_COMMITS).finish(),
                    world.run(*FLAGS, PYTHON, "-c", LIBGIT2_COMMITS)):
        assert process.ok().startswith(f"{world.project}/ ")
    assert world.host("git log --format=%s").ok() == "by libgit2\nby libgit2\nfirst\n"
    inside.expect_reserved(".git/commondir")


def test_git_commits_in_a_reftable_repository_inside_and_on_the_host(world):
    directory = Path(shutil.which("git") or "/usr/bin/git").parent
    world.env["PATH"] = f"{directory}:{world.env['PATH']}"
    if world.host("git init -q --ref-format=reftable .").code != 0:
        pytest.skip("reftable needs git 2.45 or later on PATH")
    inside = Inside(world, *FLAGS)
    world.host("git commit -q --allow-empty -m host").ok()
    world.sh("git commit -q --allow-empty -m inside", *FLAGS).ok()
    assert world.host("git log --format=%s").ok() == "inside\nhost\n"
    inside.leave()


@pytest.fixture
def reftable(world, repository):
    """What nsbox knows a reftable repository by. Any version of git can set this up."""
    world.host("mkdir .git/reftable; git config extensions.refStorage reftable").ok()


def test_a_reftable_repository_gets_no_commondir(world, reftable):
    inside = Inside(world, *FLAGS)
    assert not os.path.lexists(world.path(".git/commondir"))
    inside.expect_protected(".git/config")
    inside.leave()


@pytest.mark.parametrize("then", ["true", "sleep 100", "chmod 500 .git; sleep 100"])
def test_a_commondir_made_in_a_reftable_repository_is_set_aside(world, reftable, then):
    # The file appears whole, because the sandbox may be stopped as soon as its name exists.
    result = world.sh(f"echo ../other > new; mv new .git/commondir; {then}", *FLAGS)
    assert ".git/commondir was created" in result.err
    [kept] = world.path(".git").glob("commondir*")
    assert kept.name != "commondir" and kept.read_text() == "../other\n"


def test_a_command_cannot_pass_a_repository_off_as_reftable(world, repository):
    world.sh("mkdir .git/reftable", *FLAGS).ok()
    Inside(world, *FLAGS).expect_reserved(".git/commondir")


def test_placeholders_of_earlier_versions_are_removed(world, repository):
    before = world.snapshot()
    os.mknod(world.path(".bashrc"), stat.S_IFSOCK | stat.S_ISVTX)
    world.own(world.path(".bashrc"))
    world.write(".git/commondir", ".\n", 0o1444)
    world.sh("true", *FLAGS).ok()
    assert world.snapshot() == before


LOCKER = """
import fcntl, os, struct, sys
for path in ".", ".git", "src", "/dev":
    whole, each = os.open(path, os.O_RDONLY), os.open(path, os.O_RDONLY)
    fcntl.flock(whole, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for byte in range(1100):
        fcntl.fcntl(each, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, byte, 1, 0))
    fcntl.lockf(whole, fcntl.LOCK_SH)
print("locked", flush=True)
sys.stdin.read()"""


def start_locker(world, *flags):
    locker = world.start(*flags, "--", PYTHON, "-ISc", LOCKER)
    assert locker.line() == "locked"
    return locker


@pytest.mark.parametrize("flags", [(), ("--allow-write=.",)])
def test_a_commands_locks_have_no_effect_on_other_runs(world, repository, flags):
    clean = world.snapshot()
    locker = start_locker(world, *flags)
    before = world.snapshot()
    first, second = Inside(world, *FLAGS), Inside(world, *FLAGS)
    first.leave()
    second.expect_reserved(".env", ".bashrc", "src/generated", ".git/commondir")
    second.leave()
    assert world.snapshot() == before
    locker.finish().ok()
    assert world.snapshot() == clean


def in_container(world):
    """A `through` that gives nsbox a /dev of its own."""
    return world.mounting("""
        dev=$(mktemp -d "$HOME/dev.XXX"); mount -t tmpfs -o mode=755 none "$dev"
        for name in null zero full random urandom tty; do
            touch "$dev/$name"; mount --bind /dev/$name "$dev/$name"
        done
        mount --rbind "$dev" /dev""")


def leftovers(directory):
    return [path for path in directory.rglob("*")
            if path.is_socket() or path.is_symlink() or "commondir" in path.name]


def check_sharing(world, runs, leaver):
    inode = world.path(".env").lstat().st_ino
    runs.pop(leaver).leave()
    assert world.path(".env").lstat().st_ino == inode
    runs[0].expect_reserved(".env", ".bashrc", ".git/commondir")
    runs[0].leave()
    assert not leftovers(world.project)


@pytest.mark.parametrize("leaver", [0, 1])
def test_a_container_shares_placeholders_with_the_host(world, repository, leaver):
    runs = [Inside(world, *FLAGS), Inside(world, *FLAGS, through=in_container(world))]
    check_sharing(world, runs, leaver)


def test_a_commands_locks_do_not_stop_a_container(world, repository):
    start_locker(world)
    on_the_host = Inside(world, *FLAGS)
    contained = Inside(world, *FLAGS, through=in_container(world))
    on_the_host.leave()
    contained.expect_reserved(".env", ".bashrc", ".git/commondir")
    contained.leave()


@pytest.mark.only_as("root")
@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("is_contained", [False, True])
def test_two_users_share_placeholders(world, repository, is_contained, leaver):
    world.host("chown -R 4243:4243 .").ok()
    first = Inside(world, *FLAGS, through=in_container(world) if is_contained else ())
    check_sharing(world, [first, Inside(world, *FLAGS, user=4243, group=4243)], leaver)


@pytest.fixture
def clients(world, mounts):
    """Two FUSE views of the project. As with NFS clients, each has its own locks on directories."""
    views = [Path(tempfile.mkdtemp(dir=mounts)) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for view in views:
            if not shutil.which("bindfs") or subprocess.call(["bindfs", world.project, view]):
                pytest.skip("bindfs cannot mount here")
            stack.callback(subprocess.call, ["umount", "--lazy", view])
        yield views


@pytest.mark.parametrize("leaver", [0, 1])
def test_network_clients_share_placeholders(world, repository, clients, leaver):
    check_sharing(world, [Inside(world, *FLAGS, cwd=view) for view in clients], leaver)


def test_the_lease_of_a_dead_client_expires(world, clients):
    lease = world.path(".nsbox-lease-00000001-00000002-00000003-00000004")
    os.mknod(lease, stat.S_IFSOCK)
    world.own(lease)
    world.sh("true", *FLAGS, cwd=clients[0]).ok()
    assert world.path(".env").is_socket()
    os.utime(lease, (time.time() - 3600,) * 2)
    world.sh("true", *FLAGS, cwd=clients[1]).ok()
    assert not leftovers(world.project)


# The monitor tells a removal by its pace. If the machine holds one up, the placeholders return, and
# so these tests then begin again.

def make_large(world):
    file, directory = world.write("../outside/file"), world.mkdir("large/deep")
    for name in {str(number) for number in range(3000)} - set(os.listdir(directory)):
        os.link(file, directory / name)


def remove_placeholders(world):
    for path in world.project.iterdir():
        if path.is_socket():
            path.unlink(missing_ok=True)


def begin_removal(world, until):
    """Remove the placeholders and then one file after another, as rm -r does in a large tree."""
    for path in world.path("large/deep").iterdir():
        remove_placeholders(world)
        path.unlink()
        if until():
            return
        time.sleep(0.005)
    raise AssertionError("ran out of files to remove")


@pytest.fixture
def large(world):
    make_large(world)


@pytest.mark.parametrize("is_finished", [True, False])
def test_placeholders_stay_away_while_the_host_removes_the_project(world, large, is_finished):
    inside = Inside(world, *FLAGS[:2])
    begin_removal(world, lambda: inside.attempt("chmod large") == "EROFS"
                  and os.listdir(world.project) == ["large"])
    inside.expect("create .env refused")
    if is_finished:
        wait_until(lambda: not world.spawn("rm", "-rf", world.project, cwd=world.top).finish().code,
                   "the project has gone")
    else:
        wait_until(lambda: inside.attempt("create new") == "ok", "the project is writable again")
        inside.expect_reserved(".env", ".bashrc")
    inside.leave()


def test_rm_removes_a_project_that_a_sandbox_is_using(world, repository, large):
    inside = Inside(world, *FLAGS)
    slowly = ["strace", "-o", "/dev/null", "-e", "inject=unlinkat:delay_exit=100"]
    for _ in range(5):
        if not world.spawn(*slowly, "rm", "-rf", world.project, cwd=world.top).finish().code:
            break
        make_large(world)
    assert not world.project.exists()
    inside.process.finish()


def test_a_sandbox_that_is_writing_in_a_project_under_removal_is_stopped(world, large):
    process = world.start(*FLAGS[:2], "-c", "exec 3> log; echo up; read _")
    assert process.line() == "up"
    begin_removal(world, lambda: process.poll() is not None)
    process.finish().fails(f"{world.project} is being removed", "stopped")
    assert sorted(os.listdir(world.project)) == ["large", "log"]
