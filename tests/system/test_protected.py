"""Names that run code later, outside the sandbox, cannot be changed or made."""

import os

import pytest

from inside import Inside, expect_inside
from world import each_back_end, only_placeholders, wait_until

pytestmark = each_back_end

FILES = """.bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc
    .mcp.json .claude/settings.json .claude/settings.local.json""".split()
DIRECTORIES = ".vscode .idea .claude/commands .claude/agents".split()
AT_THE_TOP = sorted({name.split("/")[0] for name in FILES + DIRECTORIES})
COMMIT = "git commit -q --allow-empty -m empty"


@pytest.mark.parametrize("directory", [".", "a", "a/b"])
def test_existing_names_are_protected_down_to_the_search_depth(world, directory):
    files = [f"{directory}/{name}" for name in FILES + [f"{name}/file" for name in DIRECTORIES]]
    world.files(" ".join(files))
    world.write(".gitignore", "*")
    world.host(f"git init -q {directory}").ok()
    inside = Inside(world, "--allow-write=.")
    inside.expect_read_only(*files, f"{directory}/.git/config")
    if directory == "." or not world.has_broker:
        inside.expect_fixed(*files, *(f"{directory}/{name}" for name in
                                      (".git", ".git/config", ".git/hooks", ".claude")))
    inside.expect(f"""
        create {directory}/.vscode/new             EROFS
        create {directory}/.git/hooks/pre-commit   EROFS
        create {directory}/.git/new                ok
        create {directory}/.claude/notes           ok""")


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


def test_the_scan_misses_nothing_among_many_directories(world):
    """So many are listed ahead, by several threads."""
    world.files(" ".join(f"{number}/{number}/file" for number in range(300)))
    world.files("7/.envrc 8/8/.mcp.json 9/9/.claude/settings.json 10/10/.bashrc 11/11/c/.bashrc rc")
    world.symlink("12/12/.zshrc", "../../rc")
    world.host("git init -q 13/13; chmod 0 10/10").ok()
    inside = Inside(world, "--allow-write=.")
    world.path("10/10").chmod(0o700)
    inside.expect_read_only("7/.envrc", "8/8/.mcp.json", "9/9/.claude/settings.json", "rc",
                            "10/10/.bashrc", "13/13/.git/config")
    inside.expect("write 8/8/file ok \n write 11/11/c/.bashrc ok")


def test_a_directory_closed_by_an_earlier_run_hides_nothing_from_the_scan(world):
    world.files("a/.bashrc")
    world.sh("chmod 0 a", "--allow-write=.").ok()
    world.sh("chmod 700 a; echo changed > a/.bashrc", "--allow-write=.").fails("Read-only")
    world.path("a").chmod(0o700)
    assert world.read("a/.bashrc") == "a/.bashrc"


# What the host has, a further rule, the directory that one run closes, and what the next one tries.
BEYOND_A_CLOSED_DIRECTORY = {
    "repository": ("git init -q --bare a/repo; ln -s a/repo .git", [], "a", "rm .git"),
    "hooks": ("git init -q --template= .; ln -s ../b .git/hooks", [], ".git", "touch b/x"),
    "protected link": ("mkdir vscode; ln -s ../vscode a/.vscode", [], "a",
                       "touch vscode/tasks.json"),
    "hidden link": ("touch key; ln -s ../key a/.env", ["--deny-read=**/.env"], "a", "cat key"),
    "writable directory": ("mkdir -p a/b/c/d/e; touch a/b/c/d/e/.bashrc",
                           ["--allow-write=a/b/c/d/e"], "a/b/c/d",
                           "touch a/b/c/d/e/.bashrc"),
}


@pytest.mark.parametrize("mode", ["0", "300", "600"])
@pytest.mark.parametrize("case", BEYOND_A_CLOSED_DIRECTORY)
def test_a_directory_closed_by_an_earlier_run_lifts_nothing_beyond_it(world, case, mode):
    layout, rules, closed, act = BEYOND_A_CLOSED_DIRECTORY[case]
    world.host(f"mkdir a b; {layout}").ok()
    world.sh(f"chmod {mode} {closed}", "--allow-write=.", *rules).ok()
    result = world.sh(f"chmod 700 {closed} || true; {act} || echo no", "--allow-write=.", *rules)
    assert result.out == "no\n", result
    world.path(closed).chmod(0o700)
    world.sh(act, "--allow-write=.", "--unprotect=.").ok()


@pytest.mark.only_as("user")
def test_a_closed_directory_that_nsbox_cannot_look_past_stops_the_launch(world):
    if os.getuid() != 0:
        pytest.skip("giving a directory to another group needs `sudo make test`")
    directory = world.mkdir("a")
    os.chown(directory, -1, 0)
    world.sh("chmod 0 a", "--allow-write=.").ok()
    world.sh("true", "--allow-write=.").refused(directory, "chmod u+rx")
    directory.chmod(0o500)
    world.sh("true", "--allow-write=.").ok()


@pytest.mark.only_as("root")
def test_past_a_closed_directory_nobody_is_not_taken_for_the_owner_of_roots_directories(world):
    nobody = 65534
    world.files("mine/ closed/")
    for name in "mine", "closed":
        os.chown(world.path(name), nobody, nobody)
    world.path("closed").chmod(0)
    world.sh("touch mine/new", "--allow-write=.", user=nobody, group=nobody).ok()


def test_absent_names_are_held_at_the_top_in_the_working_directory_and_at_home(world):
    world.files("elsewhere/")
    inside = Inside(world, "--allow-write", world.top)
    for directory in "..", ".", "~":
        if world.has_broker:
            inside.expect(f"symlink . {directory}/.claude EROFS \n mkdir {directory}/.claude ok")
        names = FILES + DIRECTORIES if world.has_broker else AT_THE_TOP
        inside.expect_reserved(*(f"{directory}/{name}" for name in names))
    inside.expect("create elsewhere/.bashrc ok")


def test_absent_names_are_held_in_a_git_directory(world):
    world.host("git init -q --template= .; git init -q --template= sub; rm sub/.git/config").ok()
    Inside(world, "--allow-write=.").expect_reserved(
        ".git/hooks", "sub/.git/hooks", "sub/.git/config")


def test_absent_names_are_held_beside_others_in_a_partly_protected_directory(world):
    world.files(".claude/notes")
    inside = Inside(world, "--allow-write=.")
    inside.expect_reserved(".claude/settings.json", ".claude/commands", ".claude/agents")
    inside.expect("write .claude/notes ok")


def test_a_shared_sticky_directory_is_exempt_unless_it_is_the_working_directory(world):
    world.outside.chmod(0o1777)
    Inside(world, "--allow-write", world.outside).expect("mkdir ../outside/.idea ok")
    Inside(world, "--allow-write=.", cwd=world.outside).expect_reserved(".bashrc")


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
    inside.expect_reserved(".git/commondir", ".git/config.worktree")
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
    inside.expect_reserved(f"{module}/commondir")
    inside.expect_fixed(module, ".git/modules/lib", ".git/modules")
    inside.expect(f"create {module}/hooks/pre-commit EROFS")
    assert world.host("git status --porcelain; git -C lib/part status --porcelain").ok() == ""


def test_the_git_directory_that_a_pointer_file_names_is_protected(world):
    world.files("deep/down/in/a/")
    world.host("git init -q --separate-git-dir=deep/down/in/a/store .").ok()
    Inside(world, "--allow-write=.").expect_protected(".git", "deep/down/in/a/store/config")


def test_a_writable_directory_that_is_a_git_directory_or_lies_in_a_protected_one(world):
    world.host("git init -q --bare bare").ok()
    world.files(".vscode/sub/file")
    inside = Inside(world, "--allow-write=bare", "--allow-write=.vscode/sub")
    inside.expect("""
        create bare/refs/new        ok
        write bare/config           EROFS
        create bare/hooks/update    EROFS
        write .vscode/sub/file      EROFS""")
    assert ".vscode/sub stays read-only (protected name .vscode)" in inside.process.finish().err


def test_the_policy_files_and_the_program_are_protected(world):
    world.write("etc/policy.ini", "[filesystem]\nallow_write = .\n")
    world.nsbox = world.write("bin/nsbox", world.nsbox.read_bytes(), 0o755)
    inside = Inside(world, "--conf=etc/policy.ini")
    inside.expect_protected("etc/policy.ini")
    inside.expect("chmod bin/nsbox EROFS")
    inside.expect_fixed("etc", "bin", "bin/nsbox")


def test_unprotect_lifts_a_name_or_the_names_of_one_directory(world):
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
    world.symlink("a/.git/commondir", world.path("~/token"))
    placeholders = [] if world.has_broker else ["config", "hooks"]
    assert world.sh("ls a/.git", *flags).ok().split() == ["commondir", *placeholders]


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


def wait_for_placeholder(world, inside, name):
    if not world.has_broker:
        wait_until(lambda: inside.attempt(f"rename {name} x") == "EBUSY", "the name is held")


def test_a_protected_link_that_the_host_removes_is_held(world):
    world.files("rc")
    world.symlink(".bashrc", "rc")
    inside = Inside(world, "--allow-write=.")
    world.path(".bashrc").unlink()
    wait_for_placeholder(world, inside, ".bashrc")
    inside.expect_reserved(".bashrc")
    inside.leave()


def test_the_host_can_make_a_scanned_directory_anew(world):
    world.files("examples/a/.mcp.json last")
    world.host("git init -q vendor/lib").ok()
    inside = Inside(world, "--allow-write=.", "--deny-write=last")
    world.host("rm -rf vendor examples last").ok()
    wait_for_placeholder(world, inside, "last")
    world.host("mkdir vendor examples").ok()
    inside.leave()


@only_placeholders
def test_a_repository_whose_work_tree_is_elsewhere_needs_unprotect(world):
    world.host("git init -q . && git config core.worktree ~").ok()
    world.sh("true", "--allow-write=.").refused(".git/commondir", "core.worktree", "unprotect")
    flags = "--allow-write=.", f"--unprotect={world.project}/.git/commondir"
    assert world.sh("git rev-parse --show-toplevel", *flags).ok() == f"{world.home}\n"


HOME_NAMES = """.bash_login .bash_logout .bash_aliases .zshenv .zlogin .zlogout .vimrc .vim/vimrc
    .config/fish/config.fish .config/fish/conf.d/a.fish .config/git/config .config/nvim/init.lua
    .config/autostart/a.desktop .config/systemd/user/a.service .config/environment.d/a.conf
    .local/share/systemd/user/a.service .ssh/config .ssh/rc .claude.json .claude/plugins/a
    .copilot/mcp-config.json""".split()
AGENT_NAMES = """.envrc .claude/hooks/a .claude/skills/a/SKILL.md .agents/skills/a/SKILL.md
    .codex/config.toml .codex/hooks.json .cursor/mcp.json .cursor/hooks.json .gemini/settings.json
    .gemini/commands/a.toml""".split()


def written(world, names, *flags, **options):
    """Which of these files a command can append to, once it has made their directories."""
    script = f"""
        for name in {" ".join(names)}; do
            if (mkdir -p "$(dirname "$name")" && echo >> "$name") 2>/dev/null; then echo $name; fi
        done"""
    return world.sh(script, *flags, **options).ok().split()


@pytest.mark.parametrize("exists", [False, True])
def test_start_up_files_are_protected_in_the_home_and_nowhere_else(world, exists):
    at_home = [f"{world.home}/{name}" for name in HOME_NAMES + AGENT_NAMES]
    elsewhere = [name for name in HOME_NAMES if not name.startswith(".claude/")]
    if exists:
        world.files(" ".join(at_home + elsewhere))
    assert written(world, at_home + elsewhere, "--allow-write=~", "--allow-write=.") == elsewhere
    assert written(world, at_home, "--allow-write=~", "--unprotect=~") == at_home


def test_the_parents_of_reserved_names_stay_usable(world):
    names = [f"{world.home}/{name}" for name in
             (".config/tool/a", ".config/git/ignore", ".local/bin/a", ".local/share/tool/a",
              ".ssh/known_hosts")] + [".github/workflows/ci.yml"]
    assert written(world, names, "--allow-write=~", "--allow-write=.") == names
    assert world.has_broker or world.path("~/.ssh").stat().st_mode & 0o777 == 0o700
    assert sorted(os.listdir(world.home)) == [".config", ".local", ".ssh"]


def test_git_and_a_login_work_while_the_names_of_the_home_are_reserved(world):
    world.write("~/.profile", "echo profile")
    script = "bash -lc true; git config --global --list 2>/dev/null || true; git init -q /$TMPDIR/r"
    inside = Inside(world, "--allow-write=~")
    assert world.host(script, env={"TMPDIR": str(world.outside)}).ok() == "profile\n"
    assert world.sh(script, "--allow-write=~").ok() == "profile\n"
    inside.leave()


@pytest.mark.parametrize("variable, name", [
    ("XDG_CONFIG_HOME", "/git/config"), ("XDG_CONFIG_HOME", "/autostart/a.desktop"),
    ("XDG_DATA_HOME", "/systemd/user/a.service"), ("ZDOTDIR", "/.zshenv"), ("BASH_ENV", ""),
    ("CLAUDE_CONFIG_DIR", "/settings.json"), ("CLAUDE_CONFIG_DIR", "/.claude.json"),
    ("CODEX_HOME", "/config.toml"), ("GEMINI_CLI_HOME", "/.gemini/settings.json"),
    ("COPILOT_HOME", "/hooks/a.json"), ("GIT_CONFIG_GLOBAL", "")])
def test_a_variable_moves_a_protected_name(world, variable, name):
    names, env = [f"moved{name}"], {variable: str(world.project / "moved")}
    assert written(world, names, "--allow-write=.", env=env) == []
    assert written(world, names, "--allow-write=.") == names


def test_the_settings_of_agents_are_reserved_only_at_the_top_of_a_project(world):
    world.files(".github/workflows/")
    assert written(world, AGENT_NAMES + [".github/hooks/a.json", ".github/extensions/a/a.mjs",
                                         ".cursor/worktrees.json", ".cursor/sandbox.json"],
                   "--allow-write=.") == []
    beside = ["../outside/.cursor/mcp.json", "below/.cursor/mcp.json"]
    assert written(world, beside, "--allow-write=.", "--allow-write=../outside") == beside
    assert written(world, beside, "--allow-write=.", "--allow-write=../outside") == []


@only_placeholders
@pytest.mark.parametrize("script, aside", [
    ("mkdir -p .github/skills/a", ".github/skills.nsbox-aside/a"),
    ("mkdir -p .github/skills/a; chmod 0 .github", ".github.nsbox-aside"),
    ("mkdir -p other/skills/a; ln -s other .github", ".github.nsbox-aside~/skills/a")])
def test_protected_names_in_a_new_github_directory_are_set_aside(world, script, aside):
    result = world.sh(script, "--allow-write=.")
    assert result.code == 0 and "set aside what a coding agent could run" in result.err
    assert world.path(aside).exists() and not world.path(".github/skills").exists()


def test_a_new_github_directory_can_hold_workflows_and_exempt_names(world):
    world.sh("mkdir -p .github/workflows .github/skills", "--allow-write=.",
             "--unprotect=.github/skills").ok()
    assert world.path(".github/workflows").exists() and world.path(".github/skills").exists()


# How git is configured, and a file that it would then read or run.
SENT_TO = {
    "hooks": ("git config core.hooksPath tools/hooks; mkdir tools", "tools/hooks/pre-commit"),
    "husky": ("git config core.hooksPath .husky/_; mkdir -p .husky/_", ".husky/pre-commit"),
    "global hooks": ("git config --global core.hooksPath .githooks", ".githooks/pre-commit"),
    "global hooks, below": ("git config --global core.hooksPath .githooks; git init -q a",
                            "a/.githooks/pre-commit"),
    "absent include": ("git config include.path ../team.conf", "team.conf"),
    "conditional include": ("git config includeIf.onbranch:x.path ../team.conf", "team.conf"),
    "nested include": ("mkdir a; git config include.path ../a/one; git config -f a/one include.path"
                       " two; git config -f a/two core.hooksPath mine", "mine/pre-commit"),
    "XDG include": ("mkdir -p ~/.config/git; git config -f ~/.config/git/config include.path"
                    " '~/../project/mine'", "mine"),
    "worktree config": ("git config extensions.worktreeConfig true;"
                        "git config --worktree core.hooksPath mine", "mine/pre-commit"),
    "template": ("git config --global init.templateDir $PWD/template", "template/hooks/pre-commit"),
    "fsmonitor": ("echo exit 1 > w.sh; git config core.fsmonitor 'sh \"w.sh\"'", "w.sh"),
}


@pytest.mark.parametrize("case", SENT_TO)
def test_what_the_configuration_sends_git_to_is_protected(world, case):
    setup, name = SENT_TO[case]
    world.host(f"git init -q .; {setup}").ok()
    inside = Inside(world, "--allow-write=.")
    world.host("git status --short").ok()
    inside.leave()
    assert written(world, [name, "other"], "--allow-write=.") == ["other"]
    assert written(world, [name], "--allow-write=.", "--unprotect=.") == [name]


def test_settings_in_the_environment_count(world):
    world.host("git init -q .").ok()
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": "h"}
    assert written(world, ["h/pre-commit"], "--allow-write=.", env=env) == []
    assert written(world, ["h/pre-commit"], "--allow-write=.") == ["h/pre-commit"]


def test_a_repository_above_the_writable_tree_counts(world):
    world.host("git init -q .; mkdir -p web/hooks; git config core.hooksPath web/hooks").ok()
    names = ["hooks/pre-commit", "a"]
    assert written(world, names, "--allow-write=.", cwd=world.path("web")) == ["a"]


def test_submodules_beyond_the_search_depth_are_protected(world):
    add = "git -c protocol.file.allow=always submodule -q"
    world.host(f"""
        cd ../outside; git init -q inner; (cd inner; {COMMIT})
        git init -q outer; cd outer; {add} add ../inner d/e/f/inner; {COMMIT}
        cd ../../project; git init -q .; {add} add ../outside/outer a/b/c/outer
        {add} update --init --recursive
        git init -q a/b/c/own; (cd a/b/c/own; {COMMIT}); {add} add ./a/b/c/own a/b/c/own""").ok()
    inside = Inside(world, "--allow-write=.")
    inside.expect_protected("a/b/c/outer/.git", "a/b/c/outer/d/e/f/inner/.git")
    inside.expect_read_only("a/b/c/outer/.gitmodules", "a/b/c/own/.git/config")
    inside.expect("create a/b/c/outer/d/e/f/inner/file ok")


@pytest.mark.parametrize("own", ["", "refs/", "refs/ objects/"])
def test_the_work_tree_cannot_become_a_git_directory(world, own):
    world.host(f"git init -q .; {COMMIT}").ok()
    world.files(own)
    running = world.start("--allow-write=.", "-c", """
        git diff HEAD; mv .git/HEAD .; mkdir -p store/refs store/objects
        for config in store/config config; do
            (printf '[a]\\nb = planted\\n' > $config) 2>/dev/null
        done
        (mkdir objects; mkdir refs; echo store > commondir) 2>/dev/null; echo up; read _""")
    assert running.line() == "up"
    assert "planted" not in world.host("git config a.b").out
    running.finish("\n")


@pytest.mark.parametrize("plant, pointer", [
    ("ln -s .. x/.vscode", "x/.vscode"), ("ln -s / x/.idea", "x/.idea"),
    ("git init -q --template= x; ln -s ../.. x/.git/hooks", "x/.git/hooks"),
    ("git init -q x; git -C x config core.hooksPath ..", "x/.git/config")])
def test_a_planted_pointer_to_the_writable_tree_is_named(world, plant, pointer):
    world.host(f"mkdir x; {plant}").ok()
    world.sh("touch a", "--allow-write=.").refused(f"{pointer} leads to", "unprotect")
    world.sh("touch a", "--allow-write=.", "--unprotect=x").ok()


def test_a_planted_symlink_to_an_unrelated_directory_is_named(world):
    world.files("src/ shared/vscode/")
    world.symlink("y/.vscode", "../shared/vscode")
    world.sh("touch src/a", "--allow-write=.").ok()
    world.symlink("x/.vscode", "../src")
    world.sh("touch src/a", "--allow-write=.").fails("src is read-only, since", "x/.vscode")
