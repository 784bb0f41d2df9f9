"""--plan, --explain and --doctor, and the plans that only unusual hosts need."""

import shutil

import pytest

from inside import expect_inside
from world import each_back_end

pytestmark = each_back_end


def test_the_plan_names_each_rule_and_changes_nothing(world):
    world.files("secret/key")
    policy = world.policy("""\
        [filesystem]
        allow_write = ., new/
        deny_read = secret, gone
        """)
    before = world.snapshot()
    lines = [" ".join(line.split()) for line in world.run(policy, "--plan").ok().splitlines()]
    for word, name, line in ("create", "new", 2), ("hide", "secret", 3), ("absent", "gone", 3):
        assert f"{word} {world.path(name)} ({world.top}/policy.ini:{line})" in lines
    held = world.path(".claude/commands" if world.has_broker else ".claude")
    assert f"hold {held} (protected name .claude/commands)" in lines
    assert world.snapshot() == before


def test_the_plan_shows_no_inherited_value_and_no_control_character(world):
    world.write("a\x1b[2J\n.key")
    plan = world.run("--deny-read=*.key", "--plan", env={"API_TOKEN": "hunter2"}).ok()
    assert "API_TOKEN" in plan and "hunter2" not in plan
    assert "a\\x1b[2J\\x0a.key" in plan


@pytest.mark.only_as("user")
def test_too_many_mounts_are_refused(world):
    world.host("seq 4000 | xargs mkdir").ok()
    world.run("--allow-write=*", "--chdir=/", "true").refused("50,000")


def test_a_tmpfs_needs_no_directory_on_the_host(world):
    world.write("~/notes")
    expect_inside(world, f"--tmpfs={world.home}/.cache/tool", """
        create ~/.cache/tool/new    ok
        read ~/notes                ok
        write ~/notes               EROFS
        create ~/new                EROFS""")
    assert not world.path("~/.cache").exists()


def test_a_host_with_no_proc_directory_gets_one(world):
    root = world.mkdir(world.outside / "root")
    enter = f"""
        mount -t tmpfs none {root}; cd {root}; mkdir dev usr old
        mount --rbind /dev dev; mount --rbind /usr usr; cp {world.nsbox} .
        ln -s usr/bin usr/lib usr/lib64 .; pivot_root . old"""
    result = world.spawn("/nsbox", "--", "/bin/ls", "/", through=world.mounting(enter)).finish()
    assert result.code == 0 and {"proc", "usr", "nsbox"} <= set(result.out.split()), result


def test_a_home_that_git_tracks_stays_clean(world):
    if world.is_root:  # git would trip on a socket there, so the placeholder is a symlink
        world.write("~/.config/git/config")
    world.write("~/.gitconfig")
    world.host("cd; git init -q; git add -A; git commit -qm one").ok()
    running = world.start("--allow-write=~", "--chdir=~", "-c", "git status -s; echo up; read _")
    assert running.line() == "up"
    assert world.host("cd; git status -s").ok() == ""
    running.finish("\n").ok()


def test_a_login_and_git_work_in_a_home_that_git_tracks(world):
    world.write("~/.profile", "echo profile")
    world.host("cd; git init -q").ok()
    running = world.start("--allow-write=~", "-c", "echo up; read _")
    assert running.line() == "up"
    assert world.host("bash -lc true").out.endswith("profile\n")
    assert ".profile" in world.host("cd; git status -s").ok()
    running.finish("\n").ok()


def test_git_works_on_both_sides_while_the_worktree_config_is_held(world):
    world.host("git init -q; git config extensions.worktreeConfig true").ok()
    running = world.start("--allow-write=.", "-c", """
        git status -s; (echo > .git/config.worktree) 2>/dev/null || echo held; read _""")
    assert running.line() == "held"
    assert world.host("git status -s").ok() == ""
    running.finish("\n").ok()


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
@pytest.mark.only_as("user")
def test_ssh_starts_though_roots_files_seem_to_be_nobodys(world):
    included = world.top / "included"
    included.mkdir()
    if included.stat().st_uid != 0:
        pytest.skip("needs root, to make a file of root's")
    (included / "site.conf").write_text("Port 22\n")
    passwd = world.write("passwd", f"me:x:{world.uid}:{world.gid}::{world.home}:/bin/sh\n")
    through = world.mounting(f"""
        mount --bind {included} /etc/ssh/ssh_config.d; mount --bind {passwd} /etc/passwd""")
    shown = "--allow-read=/etc/ssh/ssh_config.d"
    world.run(shown, "ssh", "-TG", "example.org", through=through).fails("Bad owner")
    assert "port 22" in world.run("ssh", "-TG", "example.org", through=through).ok()


def test_the_doctor_finds_all_that_a_launch_uses_here(world):
    world.sh("test -d /proc/1").ok()
    lines = world.run("--doctor").ok().splitlines()
    assert not [line for line in lines if line.startswith(("no ", "? ")) and "Landlock" not in line]
    assert "yes  the mount API" in lines and lines[-1] == "A sandbox can start."


def test_a_tmpfs_that_takes_the_writable_working_directory_gets_a_warning(world):
    result = world.run("--allow-write=.", "--tmpfs=.", "--plan")
    assert result.code == 0 and "nothing that is written there is kept" in result.err
    world.run("--tmpfs=.", "--plan").ok()
