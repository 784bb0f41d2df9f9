"""Names that run code later, outside the sandbox, cannot be changed or made."""

import os

import pytest

from inside import Inside, expect_inside
from world import wait_until

FILES = """.bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc
    .mcp.json .claude/settings.json .claude/settings.local.json""".split()
FOLDERS = ".vscode .idea .claude/commands .claude/agents".split()
AT_THE_TOP = sorted({name.split("/")[0] for name in FILES + FOLDERS})
COMMIT = "git commit -q --allow-empty -m empty"


@pytest.mark.parametrize("folder", [".", "a", "a/b"])
def test_existing_names_are_protected_down_to_the_search_depth(world, folder):
    files = [f"{folder}/{name}" for name in FILES + [f"{name}/file" for name in FOLDERS]]
    world.files(" ".join(files))
    world.write(".gitignore", "*")
    world.host(f"git init -q {folder}").ok()
    inside = Inside(world, "--allow-write=.")
    inside.expect_protected(*files, f"{folder}/.git/config")
    inside.expect_fixed(f"{folder}/.git", f"{folder}/.claude", f"{folder}/.git/hooks")
    inside.expect(f"""
        create {folder}/.vscode/new             EROFS
        create {folder}/.git/hooks/pre-commit   EROFS
        create {folder}/.git/new                ok
        create {folder}/.claude/notes           ok""")


@pytest.mark.parametrize("depth, near, far", [(0, "ok", "ok"), (3, "EROFS", "ok"),
                                              (4, "EROFS", "EROFS")])
def test_the_search_depth_can_be_set(world, depth, near, far):
    world.files("a/b/.bashrc a/b/c/.bashrc")
    expect_inside(world, f"--allow-write . --mandatory-deny-search-depth {depth}",
                  f"write a/b/.bashrc {near} \n write a/b/c/.bashrc {far}")


def test_the_scan_skips_node_modules_and_follows_no_link(world):
    world.files("node_modules/x/.bashrc a/b/c/d/.bashrc")
    world.symlink("short", "a/b/c/d")
    world.symlink("loop", ".")
    expect_inside(world, "--allow-write .",
                  "write node_modules/x/.bashrc ok \n write short/.bashrc ok")


def test_a_folder_closed_by_an_earlier_run_hides_nothing_from_the_scan(world):
    world.files("a/.bashrc")
    world.sh("chmod 0 a", "--allow-write=.").ok()
    world.sh("chmod 700 a; echo changed > a/.bashrc", "--allow-write=.")
    world.path("a").chmod(0o700)
    assert world.read("a/.bashrc") == "a/.bashrc"


# What the host has, a further rule, the folder that one run closes, and what the next one tries.
BEYOND_A_CLOSED_FOLDER = {
    "repository": ("git init -q --bare a/repo; ln -s a/repo .git", [], "a", "rm .git"),
    "hooks": ("git init -q --template= .; ln -s ../b .git/hooks", [], ".git", "touch b/x"),
    "protected link": ("ln -s ../b a/.vscode", [], "a", "touch b/tasks.json"),
    "hidden link": ("touch key; ln -s ../key a/.env", ["--deny-read=**/.env"], "a", "cat key"),
    "writable folder": ("mkdir -p a/b/c/d/e", ["--allow-write=a/b/c/d/e"], "a/b/c/d",
                        "touch a/b/c/d/e/.bashrc"),
}


@pytest.mark.parametrize("mode", ["0", "300", "600"])
@pytest.mark.parametrize("case", BEYOND_A_CLOSED_FOLDER)
def test_a_folder_closed_by_an_earlier_run_lifts_nothing_beyond_it(world, case, mode):
    layout, rules, closed, act = BEYOND_A_CLOSED_FOLDER[case]
    world.host(f"mkdir a b; {layout}").ok()
    world.sh(f"chmod {mode} {closed}", "--allow-write=.", *rules).ok()
    result = world.sh(f"chmod 700 {closed} || true; {act} || echo no", "--allow-write=.", *rules)
    assert result.out == "no\n", result
    world.path(closed).chmod(0o700)
    world.sh(act, "--allow-write=.", "--unprotect=.").ok()


@pytest.mark.only_as("user")
def test_a_closed_folder_that_nsbox_cannot_look_past_stops_the_launch(world):
    if os.getuid() != 0:
        pytest.skip("giving a folder to another group needs `sudo make test`")
    folder = world.mkdir("a")
    os.chown(folder, -1, 0)
    world.sh("chmod 0 a", "--allow-write=.").ok()
    world.sh("true", "--allow-write=.").refused(folder, "chmod u+rx")
    folder.chmod(0o500)
    world.sh("true", "--allow-write=.").ok()


@pytest.mark.only_as("root")
def test_past_a_closed_folder_nobody_is_not_taken_for_the_owner_of_roots_folders(world):
    nobody = 65534
    world.files("mine/ closed/")
    for name in "mine", "closed":
        os.chown(world.path(name), nobody, nobody)
    world.path("closed").chmod(0)
    world.sh("touch mine/new", "--allow-write=.", user=nobody, group=nobody).ok()


def test_absent_names_are_held_at_the_top_in_the_working_folder_and_at_home(world):
    world.files("elsewhere/")
    inside = Inside(world, "--allow-write", world.top)
    for folder in "..", ".", "~":
        inside.expect_held(*(f"{folder}/{name}" for name in AT_THE_TOP))
    inside.expect("create elsewhere/.bashrc ok")


def test_absent_names_are_held_in_a_git_directory(world):
    world.host("git init -q --template= . && git init -q --template= sub && rm sub/.git/config")
    Inside(world, "--allow-write=.").expect_held(".git/hooks", "sub/.git/hooks", "sub/.git/config")


def test_absent_names_are_held_beside_others_in_a_partly_protected_folder(world):
    world.files(".claude/notes")
    inside = Inside(world, "--allow-write=.")
    inside.expect_held(".claude/settings.json", ".claude/commands", ".claude/agents")
    inside.expect("write .claude/notes ok")


def test_a_shared_sticky_folder_is_exempt_unless_it_is_the_working_folder(world):
    world.outside.chmod(0o1777)
    Inside(world, "--allow-write", world.outside).expect("mkdir ../outside/.idea ok")
    Inside(world, "--allow-write=.", cwd=world.outside).expect_held(".bashrc")


def test_git_init_works(world):
    world.sh(f"git init -q .; {COMMIT}", "--allow-write=.").ok()
    assert world.host("git log --format=%s").ok() == "empty\n"


def test_a_protected_link_starts_and_neither_end_can_change(world):
    world.files("dotfiles/bashrc dotfiles/code/tasks.json")
    world.symlink(".bashrc", "middle")
    world.symlink("middle", "dotfiles/bashrc")
    world.symlink(".vscode", world.path("dotfiles/code"))
    world.symlink(".zshrc", "dotfiles/absent")
    world.symlink(".profile", ".profile")
    inside = Inside(world, "--allow-write=.")
    inside.expect_protected("dotfiles/bashrc", ".vscode/tasks.json")
    inside.expect_fixed(".bashrc", "middle", ".vscode", ".zshrc", ".profile", "dotfiles")
    inside.expect("write .bashrc EROFS \n create .zshrc refused \n create dotfiles/free ok")


def test_git_cannot_be_pointed_to_another_config(world):
    world.host(f"git init -q .; {COMMIT}; git config extensions.worktreeConfig true").ok()
    inside = Inside(world, "--allow-write=.")
    inside.expect_held(".git/commondir", ".git/config.worktree")
    inside.expect_fixed(".git")


def test_a_linked_worktree_works_and_is_protected(world):
    main = world.outside
    world.host(f"git init -q .; {COMMIT}; git worktree add -q {world.project}", cwd=main).ok()
    flags = "--allow-write=.", f"--allow-write={main}/.git"
    world.sh(f"touch file; git add -A; {COMMIT}", *flags).ok()
    inside = Inside(world, *flags)
    inside.expect_protected(".git", main / ".git/config", main / ".git/worktrees/project/commondir")
    inside.expect(f"create {main}/.git/hooks/pre-commit EROFS")


def test_a_submodule_works_and_is_protected(world):
    world.host(f"""
        (cd ../outside; git init -q .; {COMMIT})
        git init -q .; git -c protocol.file.allow=always submodule -q add ../outside lib/part
        {COMMIT}""").ok()
    world.sh(f"(cd lib/part; touch file; git add -A; {COMMIT}); git add -A; {COMMIT}",
             "--allow-write=.").ok()
    inside = Inside(world, "--allow-write=.")
    module = ".git/modules/lib/part"
    inside.expect_protected(".gitmodules", "lib/part/.git", f"{module}/config")
    inside.expect_held(f"{module}/commondir")
    inside.expect_fixed(module, ".git/modules/lib", ".git/modules")
    inside.expect(f"create {module}/hooks/pre-commit EROFS")
    assert world.host("git status --porcelain; git -C lib/part status --porcelain").ok() == ""


def test_the_git_directory_that_a_pointer_file_names_is_protected(world):
    world.files("deep/down/in/a/")
    world.host("git init -q --separate-git-dir=deep/down/in/a/store .").ok()
    Inside(world, "--allow-write=.").expect_protected(".git", "deep/down/in/a/store/config")


def test_a_writable_folder_that_is_a_git_directory_or_lies_in_a_protected_one(world):
    world.host("git init -q --bare bare").ok()
    world.files(".vscode/sub/file")
    expect_inside(world, "--allow-write bare --allow-write .vscode/sub", """
        create bare/refs/new        ok
        write bare/config           EROFS
        create bare/hooks/update    EROFS
        write .vscode/sub/file      EROFS""")


def test_the_policy_files_and_the_program_are_protected(world):
    world.write("etc/policy.ini", "[filesystem]\nallow_write = .\n")
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    inside = Inside(world, "--conf=etc/policy.ini")
    inside.expect_protected("etc/policy.ini")
    inside.expect("chmod bin/nsbox EROFS")
    inside.expect_fixed("etc", "bin", "bin/nsbox")


def test_unprotect_lifts_a_name_or_the_names_of_one_folder(world):
    world.files(".vscode/file .bashrc out/.bashrc")
    world.host("git init -q .").ok()
    expect_inside(world, "--allow-write . --allow-write out --unprotect .vscode "
                         "--unprotect .git/config --unprotect out/*", """
        write .vscode/file      ok
        replace .git/config     ok
        write out/.bashrc       ok
        mkdir out/.idea         ok
        write .bashrc           EROFS
        create .git/hooks/new   EROFS""")


def test_a_planted_commondir_link_gives_no_hidden_text_away(world):
    world.write("~/token", "secret")
    flags = "--allow-write=.", "--deny-read=~/token"
    world.sh("mkdir -p a/.git && ln -s ~/token a/.git/commondir", *flags).ok()
    assert world.sh("ls a/.git", *flags).ok().split() == ["commondir", "config", "hooks"]


def test_a_link_in_a_read_only_home_protects_its_target(world):
    world.files("rc notes")
    world.symlink("~/.bashrc", world.path("rc"))
    expect_inside(world, "--allow-write .", "write rc EROFS \n write notes ok")


@pytest.mark.parametrize("name, act, answer", [
    (".bashrc", "touch", "EROFS"), (".env", "read", "EACCES"), ("~/.netrc", "read", "EACCES")])
def test_a_file_that_the_host_puts_in_place_of_a_link_gets_its_mask(world, name, act, answer):
    world.files("rc secret")
    world.host("ln -s rc .bashrc; ln -s secret .env; ln -s $PWD/secret ~/.netrc").ok()
    inside = Inside(world, "--allow-write=.", "--deny-read=.env", "--deny-read=~/.netrc")
    world.host(f"sed -i s/a/b/ {name} && test ! -L {name}").ok()
    wait_until(lambda: inside.attempt(f"{act} {name}") == answer, "the mask is back")
    inside.leave()


def test_a_protected_link_that_the_host_removes_is_held(world):
    world.files("rc")
    world.symlink(".bashrc", "rc")
    inside = Inside(world, "--allow-write=.")
    world.path(".bashrc").unlink()
    wait_until(lambda: inside.attempt("rename .bashrc x") == "EBUSY", "the name is held")
    inside.expect_held(".bashrc")
    inside.leave()


def test_the_host_can_make_a_scanned_folder_anew(world):
    world.files("examples/a/.mcp.json last")
    world.host("git init -q vendor/lib").ok()
    inside = Inside(world, "--allow-write=.", "--deny-write=last")
    world.host("rm -rf vendor examples last").ok()
    wait_until(lambda: inside.attempt("rename last x") == "EBUSY", "the last name is held")
    world.host("mkdir vendor examples").ok()
    inside.leave()


def test_a_repository_whose_work_tree_is_elsewhere_needs_unprotect(world):
    world.host("git init -q . && git config core.worktree ~").ok()
    world.sh("true", "--allow-write=.").refused(".git/commondir", "core.worktree", "unprotect")
    flags = "--allow-write=.", f"--unprotect={world.project}/.git/commondir"
    assert world.sh("git rev-parse --show-toplevel", *flags).ok() == f"{world.home}\n"
