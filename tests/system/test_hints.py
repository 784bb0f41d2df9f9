"""Each common refusal leads to its fix, in --violations and in --suggest."""

import socket

import pytest

from kernel import needs_abi_9
from lab import allow, each_network
from world import each_back_end

pytest_plugins = ["lab"]
pytestmark = pytest.mark.back_ends("broker", "placeholders", "landlock")

BOTH = "--violations", "--suggest"
# Node and Go ask for this kind of socket, as glibc does when it looks for nscd.
KINDS = ["SOCK_STREAM", "SOCK_STREAM | SOCK_NONBLOCK"]


class Advice:
    def __init__(self, result):
        self.block, _, self.text = result.err.rpartition("</sandbox_violations>\n")
        self.hints = "\n".join(line for line in self.block.splitlines() if line[:5] == "hint:")
        lines = [line for line in self.text.splitlines() if " = " in line]
        self.lines = [line for line in lines if line[0] != "#"]
        self.comments = [line[2:] for line in lines if line[0] == "#"]

    def accepted(self):
        """Returns the text as it is once the user has chosen the lines that are comments."""
        text = self.text
        for line in self.comments:
            text = text.replace(f"# {line}\n", f"{line}\n")
        return text


def advice_for(world, script, *flags, **options):
    result = world.sh(f"exec 2>&1; {script}", *BOTH, *flags, **options)
    assert result.code not in (0, 125), result
    return Advice(result)


def python(code):
    return f"python3 -Bc 'from socket import *; {code}'"


@needs_abi_9
@pytest.mark.parametrize("kind", KINDS)
def test_a_unix_socket(world, kind):
    script = python(f'socket(AF_UNIX, {kind}).bind("server")')
    advice = advice_for(world, script, "--allow-write=.")
    assert " AF_UNIX\n" in advice.block and "unix_sockets" in advice.hints
    assert advice.lines == ["unix_sockets = private"] and not world.path("server").exists()
    world.sh(script, "--allow-write=.", world.policy(advice.text), *BOTH).ok()


@needs_abi_9
@pytest.mark.parametrize("rule", ["none", "private"])
def test_a_socket_of_the_hosts_is_only_a_comment(world, rule):
    path = world.outside / "service"
    script = python(f'socket(AF_UNIX, {KINDS[1]}).connect("{path}")')
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        world.own(path)
        advice = advice_for(world, script, f"--unix-sockets={rule}")
        assert f"deny connect {path}\n" in advice.block
        assert (advice.lines, advice.comments) == ([], [f"allow_unix_sockets = {path}"])
        world.sh(script, world.policy(advice.accepted()), *BOTH).ok()


def test_looking_for_nscd_is_not_reported(world):
    assert world.sh("id; ls -l /; getent hosts localhost", *BOTH).ok()


@each_back_end
def test_a_nested_namespace(world):
    advice = advice_for(world, "unshare -U true")
    assert "deny unshare CLONE_NEWUSER\n" in advice.block and "nested" in advice.hints
    assert advice.lines == ["allow_nested_user_namespaces = yes"]
    world.sh("unshare -U true", world.policy(advice.text), *BOTH).ok()


@each_network
@pytest.mark.parametrize("host", ["good.test", "localhost"])
def test_a_port_that_no_rule_names(net, host):
    code = f'print(outcome("{host}", 5432))'
    first = net.client(code, *allow("good.test"), *BOTH)
    if host == "good.test" and net.back_end == "landlock":  # Any port of it works there.
        assert "Refused" not in first.ok()
        return
    advice = Advice(first)
    assert first.out == "ConnectionRefusedError\n"
    assert f"deny network-outbound {host}:5432 (" in advice.block
    assert advice.lines == [f"allowed_domains = {host}:5432"]
    assert "Refused" not in net.client(code, net.policy(advice.text), *BOTH).ok()


@each_network
def test_loopback_with_no_server_or_with_a_deny_rule(net):
    assert net.client('print(outcome("localhost", 5999))', *BOTH).ok() == "ConnectionRefusedError\n"
    advice = Advice(net.client('outcome("localhost", 5432)', "--denied-domains=localhost", *BOTH))
    assert "deny list" in advice.block and advice.lines == advice.comments == []


def test_a_protected_name_is_only_a_comment(world):
    world.write(".vscode/settings.json")
    script = "echo > .vscode/settings.json"
    advice = advice_for(world, script, "--allow-write=.")
    assert "unprotect" in advice.hints
    assert (advice.lines, advice.comments) == ([], [f"unprotect = {world.project}/.vscode"])
    world.sh(script, "--allow-write=.", world.policy(advice.accepted())).ok()


def test_the_temporary_directory(world):
    script = "mktemp -p /tmp"
    advice = advice_for(world, script, "--allow-write=.")
    assert advice.lines == ["tmpfs = /tmp"] and "tmpfs" in advice.hints
    world.sh(script, "--allow-write=.", world.policy(advice.text)).ok()


@pytest.mark.parametrize("script, directory", [
    ("mkdir -p ~/.m2/repository", ".m2"),
    ("mkdir ~/.cargo/registry", ".cargo/registry"),
    ("mkdir ~/.config/tool", ".config/tool"),
    ("mkdir ~/sdk/cache", "sdk/cache"),
])
def test_an_absent_directory_and_never_what_holds_it(world, script, directory):
    for name in (".cargo/bin", ".config", "sdk/tools"):
        world.mkdir(world.home / name)
    world.env["PATH"] += f":{world.home}/sdk/tools"
    advice = advice_for(world, script)
    assert advice.lines == [f"allow_write = {world.home}/{directory}/"]
    world.sh(script.replace("mkdir", "mkdir -p"), world.policy(advice.text)).ok()


@pytest.mark.parametrize("script, place", [
    ("touch ~/.cargo/.package-cache", ".cargo"),
    ("touch ~/.cargo/bin/cargo", ".cargo/bin"),
    ("mkdir ~/bin", "bin/"),
    ("touch ~/.state", None),
])
def test_a_place_that_holds_programs_is_only_a_comment(world, script, place):
    world.mkdir(world.home / ".cargo/bin")
    advice = advice_for(world, script)
    assert advice.lines == [] and "home" in advice.hints
    costly = [f"allow_write = {world.home}/{place}"] if place else []
    assert advice.comments == ["home = private", *costly]


def test_one_round_for_a_commit_in_a_linked_worktree(world):
    world.host("git init -q && git commit --allow-empty -qm 1 && git worktree add -q ../tree").ok()
    tree = world.top / "tree"
    script = "echo > new && git add new && git commit -qm 2"
    advice = advice_for(world, script, "--allow-write=.", cwd=tree)
    assert advice.lines == [f"allow_write = {world.project}/.git"]
    flags = "--allow-write=.", world.policy(advice.text)
    world.sh(script, *flags, cwd=tree).ok()
    assert world.sh(f"echo > {world.project}/.git/hooks/post-commit", *flags, cwd=tree).code


def test_a_hidden_git_directory_is_not_offered_for_a_part_that_shows(world):
    world.host("git init -q ../outside/repository").ok()
    refs = world.outside / "repository/.git/refs"
    flags = "--deny-read=../outside", f"--allow-read={refs}"
    advice = advice_for(world, f"touch {refs}/new", *flags)
    assert advice.lines == [f"allow_write = {refs}"]
