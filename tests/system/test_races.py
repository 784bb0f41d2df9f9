"""The files change, or nsbox is killed, at the worst moment."""

import os
import signal
import time

import pytest

from inside import Inside
from kernel import processes_in
from races import repeating, swapping
from world import PATIENCE, each_back_end, only_placeholders, wait_until

ROUNDS = int(os.environ.get("RACE_ROUNDS", "40"))


def stamps(directory):
    """These change with anything that is done in the directory, even if it is undone."""
    return {path: path.lstat().st_ctime_ns for path in [directory, *directory.rglob("*")]}


@each_back_end
@pytest.mark.parametrize("rule", [
    "--allow-write=sub", "--allow-write=sub/new/", "--allow-read=sub", "--deny-write=sub/absent",
    "--deny-read=sub/file", "--tmpfs=sub/directory"])
def test_a_directory_turns_into_a_symlink_during_launch(world, rule):
    world.files("sub/file sub/directory/ sub/.bashrc ../outside/directory/ ../outside/.bashrc")
    world.write("../outside/file", "secret")
    symlink = world.symlink("link", world.outside)
    before = stamps(world.outside)
    script = "cat sub/file link/file ../outside/file; touch sub/x link/x ../outside/x; true"
    with swapping(world.path("sub"), symlink):
        results = [world.run("--allow-write=.", "--deny-read=../outside", rule, "-c", script)
                   for _ in range(ROUNDS)]
    for result in results:
        assert result.code in (0, 125) or "the sandbox was stopped" in result.err
        assert "secret" not in result.out
    assert stamps(world.outside) == before
    assert not [path for path in world.project.rglob("*") if path.is_socket()]
    world.sh("true", "--allow-write=.", rule).ok()


@pytest.mark.only_as("user")
@pytest.mark.parametrize("group", ["own", "other"])
def test_a_directory_turns_unsearchable_and_back_during_launch(world, group):
    if group == "other" and os.getuid() != 0:
        pytest.skip("giving a directory to another group needs `sudo make test`")
    world.host("git init -q --separate-git-dir store app; ln -s ../key app/.env").ok()
    world.write("key", "secret")
    directory = world.path("app")
    os.chown(directory, -1, 0 if group == "other" else -1)
    words = "--allow-write=.", "--deny-read=**/.env", "-c", "cat key; touch store/hooks/x; echo ran"
    with repeating(lambda: [directory.chmod(mode) for mode in (0, 0o755)]):
        results = [world.run(*words) for _ in range(5 * ROUNDS)]
    assert {result.out for result in results} <= {"", "ran\n"}
    assert world.run(*words).out == "ran\n"
    assert not world.path("store/hooks/x").exists()
    assert world.run("--allow-write=.", "--unprotect=.", *words[2:]).ok() == "secretran\n"


@only_placeholders
def test_clean_up_follows_a_renamed_directory_and_no_symlink(world):
    world.files("sub/")
    neighbour = Inside(world, "--allow-write", world.outside, "--deny-write=../outside/absent")
    before = stamps(world.outside)
    inside = Inside(world, "--allow-write=.", "--deny-write=sub/absent")
    world.host("mv sub renamed; ln -s ../outside sub").ok()
    inside.process.finish()
    assert stamps(world.outside) == before and not os.listdir(world.path("renamed"))
    neighbour.expect_reserved("../outside/absent")


@only_placeholders
def test_clean_up_never_removes_a_file_that_arrives_meanwhile(world):
    for turn in range(ROUNDS):
        process = world.start("--allow-write=.", "--deny-write=.env", "-c", "echo up; read x")
        assert process.line() == "up"
        new = world.write("new", "the user's")
        process.tell()
        time.sleep(turn % 40 * 0.00005)
        new.rename(world.path(".env"))
        process.finish()
        assert world.read(".env") == "the user's"
        world.path(".env").unlink()


@each_back_end
@pytest.mark.parametrize("swapped, target", [("sub", "."), ("sub/file", "file")])
def test_names_turn_into_symlinks_during_remasking(world, swapped, target):
    world.files("sub/file ../outside/file")
    symlink = world.symlink("link", world.outside / target)
    before = stamps(world.outside)
    script = "echo up; while ! test -e stop; do cat sub/file link; echo x >> sub/file; done; true"
    process = world.start("--allow-write=.", "--deny-read=../outside", "--deny-write=sub/file",
                          "--deny-write=sub/absent", "-c", f"exec 2>/dev/null; {script}")
    assert process.line() == "up"
    with swapping(world.path(swapped), symlink):
        time.sleep(ROUNDS * 0.005)
    world.write("stop")
    assert "outside" not in process.finish().out
    assert stamps(world.outside) == before


@each_back_end
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nsbox_is_killed_at_any_early_moment(world, kill, number):
    before = world.snapshot()
    for turn in range(ROUNDS):
        process = world.start("--allow-write=.", "sleep", "100")
        time.sleep(turn / ROUNDS * 0.006)
        kill(process.pid, number)
        assert process.finish().code == -number  # This also waits for its pipes to close.
        wait_until(lambda: not processes_in(world), "no process is left")
        assert world.snapshot() == before


@each_back_end
def test_runs_that_start_and_end_together_are_all_protected(world):
    world.host("git init -q .").ok()
    before = world.snapshot()
    attempts = "for name in .bashrc .idea .env .git/commondir; do true > $name && echo $name; done"
    loop = f"""for turn in $(seq {ROUNDS}); do
        nsbox --allow-write . --deny-write .env -c 'exec 2>/dev/null; {attempts}; true'
    done"""
    loops = [world.spawn("sh", "-ec", loop) for _ in range(4)]
    assert [process.finish(timeout=PATIENCE + ROUNDS).ok() for process in loops] == [""] * 4
    assert world.snapshot() == before
