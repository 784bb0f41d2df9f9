"""What can be read and written: precedence, globs, links, submounts and tmpfs."""

import itertools

import pytest

from inside import Inside, expect_inside
from world import each_back_end

pytestmark = each_back_end


def test_with_no_policy_all_is_readable_and_nothing_writable(world):
    world.files("file directory/ ~/notes")
    before = world.snapshot()
    expect_inside(world, "", """
        read file               ok
        read ~/notes            ok
        read /etc/passwd        ok
        write file              EROFS
        truncate file           EROFS
        chmod file              EROFS
        touch file              EROFS
        unlink file             EROFS
        rename file other       EROFS
        create new              EROFS
        mkdir directory/new        EROFS
        rmdir directory            EROFS
        symlink file new        EROFS
        create ~/new            EROFS
        create /var/tmp/new     EROFS""")
    assert world.snapshot() == before


def test_writes_reach_the_host_and_stay_within_the_allowed_directory(world):
    world.files("../project-two/file ../outside/file")
    expect_inside(world, "--allow-write .", """
        create new                      ok
        symlink ../outside/file way     ok
        write way                       EROFS
        link ../outside/file second     refused
        rename ../outside/file taken    refused
        create ../new                   EROFS
        write ../project-two/file       EROFS""")
    made = world.path("new").stat()
    assert (world.read("new"), made.st_uid, made.st_gid) == ("changed\n", world.uid, world.gid)


def test_a_single_file_can_be_allowed(world):
    world.files("log other")
    expect_inside(world, "--allow-write log", "write log ok \n write other EROFS")


def test_a_hidden_directory_is_empty_and_read_only_and_a_hidden_file_cannot_be_opened(world):
    world.files("~/.ssh/key ~/token ~/notes")
    expect_inside(world, "--deny-read ~/.ssh --deny-read ~/token".replace("~", str(world.home)), """
        list ~/.ssh         []
        read ~/.ssh/key     refused
        create ~/.ssh/new   refused
        chmod ~/.ssh        EROFS
        read ~/token        EACCES
        write ~/token       refused
        chmod ~/token       EROFS
        read ~/notes        ok""")


def test_a_hidden_directory_keeps_only_the_way_to_allowed_paths(world):
    world.files("~/a/b/open/file ~/a/b/closed ~/a/closed ~/work/file ~/one ~/two")
    expect_inside(world, world.policy("""
        [filesystem]
        deny_read = ~
        allow_read = ~/a/b/open, ~/one
        allow_write = ~/work"""), """
        list ~                  [a,one,work]
        list ~/a/b              [open]
        read ~/a/b/open/file    ok
        write ~/a/b/open/file   EROFS
        read ~/one              ok
        write ~/work/file       ok
        create ~/a/new          EROFS
        create ~/new            EROFS""")


def test_a_hidden_directory_in_a_writable_one_can_be_listed_but_not_searched(world):
    world.files("secrets/key")
    inside = Inside(world, "--allow-write=.", "--deny-read=secrets")
    inside.expect("list secrets [] \n stat secrets/key EACCES \n chmod secrets EROFS")
    inside.expect_fixed("secrets")


NESTED = ["allow_write = .", "deny_read = a", "allow_read = a/b", "deny_read = a/b/c",
          "allow_write = a/b/c/d", "deny_write = a/b/c/d/e"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(6)))[::143], ids=str)
def test_the_deepest_rule_decides_whatever_the_order(world, order):
    world.files("f a/f a/b/f a/b/c/f a/b/c/d/f a/b/c/d/e/f")
    expect_inside(world, world.policy("\n".join(["[filesystem]", *(NESTED[i] for i in order)])), """
        write f             ok
        read a/f            ENOENT
        read a/b/f          ok
        write a/b/f         EROFS
        read a/b/c/f        ENOENT
        write a/b/c/d/f     ok
        read a/b/c/d/e/f    ok
        write a/b/c/d/e/f   EROFS""")


@pytest.mark.parametrize("allow, outcome", [
    ("allow_write = ~/*", "refused"), ("allow_write = ~/.ssh", "refused"),
    ("allow_read = ~/.s*", "refused"), ("allow_read = ~/.ssh", "ok")])
def test_on_one_path_the_deny_wins_unless_allow_read_names_it(world, allow, outcome):
    world.files("~/.ssh/key ~/work/")
    policy = world.policy(f"[filesystem]\ndeny_read = ~/.ssh\n{allow}")
    expect_inside(world, policy, f"read ~/.ssh/key {outcome}")


def test_deny_write_holds_however_far_above(world):
    world.files("a/b/c/file free")
    expect_inside(world, "--allow-write . --deny-write a --allow-write a/b/c",
                  "write a/b/c/file EROFS \n write free ok")


def test_globs_match_dotfiles_and_any_depth(world):
    world.files("a.key .b.key x/y/z/c.key x/key m/1.sql m/x/2.sql out1/ out2/ outer/")
    expect_inside(world, "--deny-read **/*.key --allow-write m --deny-write m/?.sql "
                         "--allow-write out[0-9]/**", """
        read a.key          EACCES
        read .b.key         EACCES
        read x/y/z/c.key    EACCES
        read x/key          ok
        write m/1.sql       EROFS
        write m/x/2.sql     ok
        create out1/new     ok
        create out2/new     ok
        create outer/new    EROFS""")


def test_a_shell_runs_with_only_usr_and_etc_readable(world):
    world.files("file ~/secret")
    flags = "--deny-read=/", "--allow-read=/usr", "--allow-read=/etc", "--allow-read=."
    shown = world.run(*flags, "/bin/sh", "-c", "cat file; echo; ls /var ~ 2>&1 | grep -c such")
    assert shown.ok() == "file\n1\n"


def test_a_hidden_working_directory_is_an_error(world):
    world.sh("echo ran", "--deny-read", world.top).refused(world.project, "hidden")


def test_absent_paths_need_no_mount_and_make_nothing(world):
    before = world.snapshot()
    flags = "--deny-read=gone", "--allow-read=lost/too", "--deny-write=../outside/a/b"
    world.sh("true", *flags).ok()
    listed = [line for line in world.run("--plan", *flags).ok().splitlines() if "absent" in line]
    assert all(str(world.path(name)) in str(listed) for name in ("gone", "lost/too"))
    assert world.snapshot() == before


def test_an_absent_allow_write_is_made_only_if_it_ends_in_a_slash(world):
    world.sh("touch out/deep/file", "--allow-write=out/deep/").ok()
    assert world.path("out/deep/file").exists()
    warned = world.sh("! mkdir other 2>/dev/null", "--allow-write=other")
    assert warned.code == 0 and warned.err.count("\n") == 1 and "other" in warned.err


def test_a_rule_holds_where_its_link_leads_under_every_name(world):
    world.files("real/key data/file")
    world.symlink("~/alias", world.path("real"))
    world.symlink("second", "real/key")
    world.symlink("config", "data/file")
    inside = Inside(world, "--allow-write=.", f"--deny-read={world.home}/alias",
                    "--deny-write=config")
    inside.expect("read ~/alias/key refused \n read real/key refused \n read second refused")
    inside.expect("write config EROFS")
    inside.expect_protected("data/file")
    inside.expect_fixed("config", "data")


def test_a_dangling_link_in_deny_write_holds_its_target(world):
    world.symlink("config", "made/later")
    inside = Inside(world, "--allow-write=.", "--deny-write=config")
    inside.expect("create config refused \n create free ok")
    if world.has_broker:
        inside.expect("mkdir made ok")
    inside.expect_reserved("made/later" if world.has_broker else "made")
    inside.expect_fixed("config")


@pytest.mark.parametrize("key", ["--allow-write", "--allow-read"])
@pytest.mark.parametrize("rule", ["out", "out/sub"])
def test_a_link_that_a_command_could_plant_carries_no_allow_rule(world, key, rule):
    world.files("~/.ssh/sub/")
    world.sh("ln -s ~/.ssh out", "--allow-write=.").ok()
    result = world.sh("echo ran", "--allow-write=.", f"--deny-read={world.home}/.ssh", key, rule)
    result.refused(world.path("out"))


def test_a_link_that_no_command_could_plant_is_followed(world):
    world.symlink("~/cache", world.outside)
    expect_inside(world, f"--allow-write {world.home}/cache", "create ~/cache/new ok")


def test_the_way_to_a_denied_path_is_pinned_with_no_boundary_for_renames(world):
    world.files("a/b/denied a/b/free c/d/hidden e/")
    inside = Inside(world, "--allow-write=.", "--deny-write=a/b/denied", "--deny-read=c/d/hidden")
    inside.expect_protected("a/b/denied")
    inside.expect_fixed("a", "a/b", "c", "c/d", "c/d/hidden")
    inside.expect("""
        rename a/b/free c/d/free    ok
        link c/d/free top           ok
        rename top a/top            ok
        rename e a/b/e              ok""")


def test_nested_writable_rules_make_no_boundary_for_renames(world):
    world.files("a/file")
    expect_inside(world, "--allow-write . --allow-write a", "rename a/file file ok")


def test_an_absent_deny_write_path_cannot_be_created(world):
    world.files("a/")
    flags = "--allow-write=.", "--deny-write=.env", "--deny-write=a/b/c/d"
    inside = Inside(world, *flags)
    if world.has_broker:
        inside.expect("symlink . a/b EROFS \n mkdir a/b ok \n mkdir a/b/c ok")
    else:
        inside.expect_fixed("a")
    reserved = "a/b/c/d" if world.has_broker else "a/b"
    inside.expect_reserved(".env", reserved)
    inside.expect("create a/free ok")
    assert f"{world.path(reserved)} " in world.run("--plan", *flags).ok()


def test_submounts_follow_the_rule_above_them(world):
    world.files("open/ closed/ ../outside/sub/")
    mounts = world.mounting("""
        mount -t tmpfs none open; mount -t tmpfs -o ro none closed
        mount -t tmpfs -o noexec none ../outside/sub; cp /bin/true ../outside/sub""")
    expect_inside(world, "--allow-write .", """
        create open/new             ok
        create closed/new           EROFS
        read ../outside/sub/true    ok
        create ../outside/sub/new   EROFS""", through=mounts)
    assert world.run("../outside/sub/true", through=mounts).code == 126


def test_tmpfs_is_private_empty_and_writable_with_allowed_paths_bound_back(world):
    world.files("~/.cache/old ~/.cache/kept/file ~/.cache/shown/file")
    expect_inside(world, world.policy("""
        [filesystem]
        tmpfs = ~/.cache
        allow_write = ~/.cache/kept
        allow_read = ~/.cache/shown"""), """
        list ~/.cache                       [kept,shown]
        create ~/.cache/new                 ok
        mkdir ~/.cache/sub                  ok
        rename ~/.cache/new ~/.cache/sub/x  ok
        create ~/.cache/kept/new            ok
        write ~/.cache/shown/file           EROFS""")
    assert world.path("~/.cache/kept/new").exists() and not world.path("~/.cache/sub").exists()


def test_more_masks_than_descriptors(world):
    world.files(" ".join(f"keys/{number}.key" for number in range(300)))
    expect_inside(world, "--allow-write . --deny-read keys/*.key",
                  "read keys/0.key EACCES \n read keys/299.key EACCES \n create keys/new ok",
                  through=["prlimit", "--nofile=64"])


def test_odd_names_are_masked_like_any_other(world):
    names = ["a b", "new\nline", "back\\slash", "-dash", "\udcff", "x" * 250]
    for name in names:
        world.write(f"{name}/key", "secret")
    shown = world.sh("cat ./*/key 2>&1 | grep -ac 'Permission denied'", "--allow-write=.",
                     "--deny-read=*/key")
    assert shown.ok() == f"{len(names)}\n"
