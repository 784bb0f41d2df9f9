"""Policy files and flags, through the real program. The grammar's fine points are unit tests."""

import socket

import pytest
from world import CHECKOUT

PROBE = "touch made; cat ../outside/* 2>/dev/null || ls made"
CLEAN = "[filesystem]\nallow_write = .\ndeny_read = ../outside/a, ../outside/b\n"
EXAMPLES = ["coding-agent", "offline-build", "workspace-only"]


@pytest.fixture
def secrets(world):
    world.write("../outside/a", "a\n")
    world.write("../outside/b", "b\n")


def example(world, name):
    return world.policy((CHECKOUT / f"conf/examples/{name}.ini").read_text())


@pytest.mark.only_as("user")
@pytest.mark.parametrize("text", [
    CLEAN,
    "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
    "[FileSystem] ; files\n  allowWrite: .\n  DENY-READ:\n    ~/../outside/a # why\n    '../*/b'",
    CLEAN + "#" + "x" * 198 + "allow_read = ../outside/a\n",
    CLEAN.replace("read =", "read =" + " /absent/path," * 500),
], ids=["clean", "windows", "indented", "long comment", "long list"])
def test_a_file_as_people_type_it(world, secrets, text):
    assert world.sh(PROBE, "--allow-write=.").ok() == "a\nb\n"
    assert world.sh(PROBE, "--conf", world.write("../p.ini", text)).ok() == "made\n"


@pytest.mark.parametrize("text, phrases", [
    (CLEAN + "deny_raed = x\n", ["p.ini:4", "deny_read"]),
    (CLEAN + "deny_read = x\0, y\n", ["p.ini:4", "NUL"]),
    (CLEAN.encode("utf-16"), ["p.ini:1", "UTF-16"]),
    (CLEAN + "\x1b[2J = x\n", ["p.ini:4", "\\x1b[2J"]),
    (CLEAN + "[process]\nunset_env = *_TOKEN.\n", ["p.ini:5", "variable's name"]),
    (CLEAN + "deny_read = %USERPROFILE%/.ssh\n", ["p.ini:4", "USERPROFILE is unset"]),
], ids=["typo", "nul", "utf-16", "escape", "full stop", "windows"])
def test_a_bad_policy_runs_and_changes_nothing(world, text, phrases):
    policy = world.write("../p.ini", text)
    before = world.snapshot()
    world.sh("touch made", "--allow-write=new/", "--conf", policy).refused(*phrases)
    assert world.snapshot() == before


@pytest.mark.parametrize("path", ["'~/.ssh'", "'${HOME}/.ssh'", "\uff5e/.ssh", "'~\\.ssh'",
                                  "%HOME%/.ssh", "~/.ssh\u2060"])
def test_a_denied_path_in_another_spelling(world, path):
    world.write("~/.ssh/key", "key\n")
    world.write("./~/.ssh/key", "a name that an earlier run could have made\n")
    assert world.sh("cat ~/.ssh/key").ok() == "key\n"
    world.sh("cat ~/.ssh/key", world.policy(f"[filesystem]\ndeny_read = {path}\n")).fails("key")


@pytest.mark.parametrize("name", ["a\uff0cb", "%TEMP%", "a\u3000b", "~a"])
def test_a_name_that_only_looks_like_a_slip(world, name):
    world.files("a b")
    world.write(f"{name}/key", "key\n")
    item = f"'{name}/*'" if name[0] == "~" else f"{name}/*"
    flag = world.policy(f"[filesystem]\ndeny_read = {item}\n")
    assert world.sh("cat */key").ok() == "key\n"
    assert world.sh("cat a b; ! cat */key 2>/dev/null", flag).ok() == "ab"


def test_an_endless_file_is_refused(world):
    world.sh("true", "--conf=/dev/zero").refused("4 MiB")


def test_a_policy_can_come_from_a_pipe_or_a_socket(world, secrets):
    assert world.sh(PROBE, "--conf=/dev/stdin", input=CLEAN).ok() == "made\n"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(CLEAN.encode())
        ours.shutdown(socket.SHUT_WR)
        flag = f"--conf=/dev/fd/{theirs.fileno()}"
        assert world.sh(PROBE, flag, pass_fds=[theirs.fileno()]).ok() == "made\n"


def test_a_name_beneath_a_descriptor_is_no_descriptor(world):
    world.write("policies/6", CLEAN)
    world.host("nsbox --conf /dev/fd/5/6 5<policies 6</dev/null -c 'touch made'").ok()


@pytest.mark.parametrize("source", ["p.ini", "/dev/fd/5 5<p.ini"])
def test_the_command_cannot_change_its_policy(world, source):
    world.write("p.ini", CLEAN)
    world.host(f"nsbox --conf {source} -c 'touch made && echo >>p.ini'").fails("p.ini")
    assert world.path("made").exists() and world.read("p.ini") == CLEAN


def test_no_file_is_loaded_unasked(world):
    for name in ("nsbox.ini", ".nsbox.ini", ".nsbox", "policy.ini", "~/.config/nsbox.ini",
                 "~/.config/nsbox/nsbox.ini"):
        world.write(name, CLEAN)
    world.run("-c", "touch made").fails("Read-only")
    world.run("--conf=nsbox.ini", "-c", "touch made").ok()


def test_files_apply_in_order_and_flags_last(world):
    first = world.policy("[process]\nset_env = A=1\nset_env = B=1\nset_env = C=1", "first.ini")
    second = world.policy("[process]\nset_env = B=2\nset_env = C=2", "second.ini")
    assert world.run("--set-env=C=3", first, second, "-c", "echo $A$B$C").ok() == "123\n"


def test_a_path_flag_is_one_literal_item(world):
    for name in ("a", "a, b", "$HOME", "~/key", "deep/x.key", "app/[id]"):
        world.write(name, name + "\n")
    flags = [f"--deny-read={path}" for path in ("a, b", "$HOME", "~/key", "**/*.key", "app/[id]")]
    script = "cat a 'a, b' '$HOME' ~/key deep/* app/* 2>/dev/null || true"
    assert len(world.sh(script).ok().splitlines()) == 6
    assert world.sh(script, *flags).ok() == "a\n"


def test_one_run_cannot_switch_off_a_glob_for_the_next(world):
    world.write("x.key", "secret")
    flags = "--allow-write=.", "--deny-read=*.key"
    world.sh("touch '*.key'", *flags).ok()
    world.sh("cat x.key", *flags).fails("Permission denied")


def test_glob_characters_in_the_start_directory_are_literal(world):
    directory = world.write("[x]/a.key", "secret").parent
    world.write("x/a.key", "other")
    flag = "--deny-read=*.key"
    assert world.sh("cat ../x/a.key", flag, cwd=directory).ok() == "other"
    world.sh("cat a.key", flag, cwd=directory).fails("Permission denied")


def test_a_proxy_password_is_not_shown(world):
    flags = "--parent-proxy=http://me:hunter2@127.0.0.1:1", "--allowed-domains=example.org"
    assert "hunter2" not in world.run(*flags, "--plan").ok()
    running = world.start(*flags, "-c", "echo up; read _; env; cat /proc/*/cmdline")
    assert running.line() == "up"
    with open(f"/proc/{running.pid}/cmdline") as arguments:
        assert "hunter2" not in arguments.read()
    assert "hunter2" not in running.finish("\n").ok()


def test_a_process_limit_is_refused_for_root_alone(world):
    result = world.sh("grep processes /proc/self/limits", "--limit-processes=999")
    if world.is_root:
        result.refused("--limit-processes", "root")
    else:
        assert "999" in result.ok()


@pytest.mark.only_as("user")
def test_many_rules_are_all_read(world):
    hosts = "".join(f"  host{number}.example.org\n" for number in range(10_000))
    policy = world.policy("[network]\nallowed_domains =\n" + hosts)
    answer = world.run(policy, "--explain-host=host9999.example.org:443").ok()
    assert answer.startswith("allow") and "policy.ini:10002" in answer


@pytest.mark.only_as("user")
def test_help_and_version_need_no_policy(world):
    assert world.run("--conf=absent", "--help").ok().startswith("Examples:")
    assert world.run("--version").ok().startswith("nsbox ")
    world.run().refused("--help")


@pytest.mark.only_as("user")
@pytest.mark.parametrize("name", [*EXAMPLES, "appliance", "container"])
def test_an_example_of_the_first_release_still_loads(world, name):
    policy = world.policy((CHECKOUT / f"tests/system/released/{name}.ini").read_text())
    result = world.run(policy, "--chdir=/usr", "--plan")
    assert result.code == 0 and "policy.ini:" in result.out, result


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_allows_work_and_hides_secrets(world, name):
    policy = example(world, name)
    assert world.sh("echo started", policy).ok() == "started\n"
    world.write("~/.ssh/id", "secret")
    world.write("main.c", "int main(void) { return 0; }")
    script = "cc main.c && ./a.out && echo built $GITHUB_TOKEN; cat ~/.ssh/id ../home/.ssh/id"
    result = world.sh(script, policy, env={"GITHUB_TOKEN": "secret"})
    result.fails(".ssh/id")
    assert result.out == "built\n"
    world.sh("touch ../outside/made", policy).fails("outside/made")


@pytest.mark.only_as("user")
@pytest.mark.parametrize("name, verdicts", [
    ("coding-agent", ["allow", "deny", "deny"]),
    ("offline-build", ["deny", "deny", "deny"]),
    ("workspace-only", ["deny", "deny", "deny"]),
])
def test_the_hosts_that_an_example_allows(world, name, verdicts):
    hosts = [f"--explain-host={host}" for host in ("github.com:443", "github.com:22", "a.org:80")]
    lines = world.run(example(world, name), *hosts).ok().splitlines()
    assert [line.split()[0] for line in lines] == verdicts


@pytest.mark.only_as("user")
@pytest.mark.parametrize("flag, phrase, sound", [
    ("--allowed-domains=localhost", "no port allows nothing", "--allowed-domains=localhost:80"),
    ("--unprotect=.vscod", "no protected name", "--unprotect=.claude"),
    ("--unprotect=.git/hook", "no protected name", "--unprotect=web/.vscode"),
    ("--unprotect=hooks", "write .git/hooks", "--unprotect=out"),
    ("--unprotect=vscode", "write .vscode", "--unprotect=.venv/"),
    ("--set-env=PATH=/opt:$PATH", "does not expand", "--set-env=A=$PATHS"),
    ("--set-env=A=${A}:b", "does not expand", "--set-env=RPATH=$ORIGIN"),
])
def test_a_rule_that_cannot_do_what_it_says_gets_a_warning(world, flag, phrase, sound):
    result = world.run("--allow-write=.", flag, "/bin/echo", "ran")
    assert result.out == "ran\n" and phrase in result.err
    world.run("--allow-write=.", sound, "/bin/true").ok()
