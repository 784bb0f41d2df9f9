"""The manual pages, the completions and the docs agree with the table of keys and the tree."""

import re
import subprocess

import pytest
from terminal import Terminal
from world import CHECKOUT


def output(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    output("env", "MAKEFLAGS=", "make", "-C", CHECKOUT, f"BUILD={directory}", "reference")
    return directory


@pytest.mark.parametrize("table, page, manual", [
    ("options", "command-line.md", "nsbox.1"),
    ("keys", "policy.md", "nsbox.ini.5"),
])
def test_the_docs_hold_the_generated_table(built, table, page, manual):
    rows = output(built / "conf/generate-reference", table)
    assert rows + "\n" in (CHECKOUT / "docs" / page).read_text(), f"the table should be:\n{rows}"
    assert output("groff", "-man", "-ww", "-z", built / manual) == ""
    shown = output("groff", "-man", "-Tascii", "-P-cbou", built / manual)
    entries = re.findall(r"^\| `(.*?)`", rows.replace("\\|", "|"), re.MULTILINE)
    assert entries and all(entry in shown for entry in entries)


@pytest.mark.only_as("user")
def test_the_policies_in_the_docs_are_valid(world):
    blocks = re.findall(r"```ini\n(.*?)```", (CHECKOUT / "docs/policy.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        assert world.run(world.policy(block), "--plan").ok()


SHELLS = {
    "bash": (["bash", "--norc"],
             "nsbox", ". /usr/share/bash-completion/bash_completion; . ./nsbox"),
    "zsh": (["zsh", "-f"],
            "_nsbox", "autoload compinit; compinit -Di; fpath+=$PWD; autoload _nsbox; "
                      "compdef _nsbox nsbox"),
}
COMPLETIONS = {
    "--allow-w": "--allow-write",
    "--mode fil": "--mode filtered",
    "--unix-sockets=pri": "--unix-sockets=private",
    "--conf pol": "--conf policy.ini",
    "--timeout 1 --bridge=1:2 --viol": "--timeout 1 --bridge=1:2 --violations",
    "--mode=none --ask whoam": "--mode=none --ask whoami",
    "--timeout 1 -- cat pol": "--timeout 1 -- cat policy.ini",
}


@pytest.mark.only_as("user")
@pytest.mark.parametrize("shell", SHELLS)
def test_completion(world, built, shell):
    words, name, loading = SHELLS[shell]
    world.write(name, (built / "completion" / name).read_text())
    world.write("policy.ini")
    terminal = Terminal(world, *words, env={"TERM": "vt100"})
    terminal.type(loading + "; nsbox() { echo \"<$*>\"; }; echo $((6 * 7))\n")
    terminal.expect("42")
    for typed, completed in COMPLETIONS.items():
        terminal.type(f"nsbox {typed}\t\n")
        terminal.expect(f"<{completed}")


PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
SOURCE_PATH = re.compile(r"(?<![\w/.-])(?:base|conf|docs|fuzz|launcher|netbridge|seccomp|tests)/"
                         r"[\w/.-]*")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_links_in_the_docs_lead_somewhere():
    links = [(page, *link) for page in PAGES
             for link in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text())]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors_of(target), f"{page.name} links to {path}#{anchor}"


def test_the_source_paths_in_the_docs_exist():
    paths = [(page.name, path.rstrip(".")) for page in PAGES
             for path in SOURCE_PATH.findall(page.read_text()) if "TOPIC" not in path]
    assert paths
    assert [(page, path) for page, path in paths if not (CHECKOUT / path).exists()] == []
