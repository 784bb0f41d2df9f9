"""What users see of the broker: an untouched project, and names that are guarded as names."""

import os
import stat

import pytest

import calls
from calls import HERE, each_abi
from fuse import fuse
from inside import Inside, expect_inside
from world import PYTHON, only_broker

pytestmark = only_broker
CREATE = os.O_WRONLY | os.O_CREAT
COMMIT = "git add -A; git commit -qm first"


# Nothing appears.

def test_nothing_appears_inside_or_on_the_host(world):
    world.files("src/file")
    world.host(f"git init -q .; {COMMIT}").ok()
    before, listing = world.snapshot(), world.host("find . ~ | sort").ok()
    flags = "--allow-write=.", "--allow-write=~", "--deny-write=.env", "--deny-write=a/b"
    inside = Inside(world, *flags)
    inside.expect("create .env EROFS \n create new ok \n unlink new ok")
    assert world.snapshot() == before
    assert world.sh("find . ~ | sort", *flags).ok() == listing
    inside.leave()


def test_an_empty_directory_stays_empty_enough_to_clone_into(world):
    world.files("../outside/file")
    world.host(f"git init -q .; {COMMIT}", cwd=world.outside).ok()
    world.sh('test -z "$(ls -A)"; git clone -q ../outside .', "--allow-write=.").ok()
    assert sorted(os.listdir(world.project)) == [".git", "file"]


PACKAGE = {
    "package.json": '{"name": "a", "version": "1.0.0"}',
    "a.test.js": "require('node:test')('one', () => {})",
    "setup.py": "import setuptools; setuptools.setup(name='a', version='1')",
    "MANIFEST.in": "graft .",
    "Cargo.toml": '[package]\nname = "a"\nversion = "1.0.0"\nedition = "2021"',
    "src/main.rs": "fn main() {}",
}
# What each needs, and shell text that prints its result.
WORK = {
    "npm pack": ("npm -v", "npm pack --silent --offline --no-update-notifier | xargs tar tf"),
    "node --test": ("node -v", "node --test | grep -E '^(#|ℹ) (pass|fail)'"),
    "sdist": (f"{PYTHON} -c 'import setuptools'",
              f"{PYTHON} -BWignore setup.py -q sdist 2>/dev/null; tar tf dist/* | sort"),
    "copytree": ("true", f"""{PYTHON} -c 'import shutil; shutil.copytree(".", "../outside/copy")'
                             cd ../outside; find . | sort"""),
    "cargo": ("cargo -V", "cargo package --offline --list 2>/dev/null; cargo run -q --offline"),
    "libgit2": (f"{PYTHON} -c 'import pygit2'",
                f"""{PYTHON} -c 'import pygit2; print(pygit2.Repository(".").status())'"""),
}


@pytest.mark.only_as("user")
@pytest.mark.parametrize("tool", WORK)
def test_a_tool_gives_the_same_result_as_outside(world, tool):
    check, script = WORK[tool]
    if world.host(check).code != 0:
        pytest.skip(f"this needs a system-wide {tool.split()[0]}")
    for name, content in PACKAGE.items():
        world.write(name, content)
    world.host(f"git init -q .; {COMMIT}").ok()
    outside = world.host(script).ok()
    world.host("git clean -qfdx; rm -rf ../outside/*").ok()
    flags = "--allow-write=.", "--allow-write=../outside", "--allow-write=~", "--tmpfs=/tmp"
    assert world.sh(script, *flags).ok() == outside != ""


# Absent names.

def ways_to_make(abi, name):
    how = f"@{CREATE},384" if abi == "native" else f"@{CREATE},0,384"
    table = [
        ("open", name, CREATE, 0o600), ("openat", HERE, name, os.O_CREAT, 0o600),
        ("creat", name, 0o600), ("openat2", HERE, name, how, 24),
        ("mkdir", name, 0o700), ("mkdirat", HERE, name, 0o700), ("mknod", name, 0o10600),
        ("mknodat", HERE, name, stat.S_IFSOCK), ("symlink", "x", name),
        ("symlinkat", "x", HERE, name), ("link", "file", name),
        ("linkat", HERE, "file", HERE, name), ("rename", "file", name),
        ("renameat", HERE, "file", HERE, name), ("renameat2", HERE, "file", HERE, name, 1)]
    return [call for call in table if call[0] in calls.numbers(abi)]


@each_abi
@pytest.mark.parametrize("name, outcome", [
    (".bashrc", "EROFS"), (".env", "EROFS"), ("new.sql", "EROFS"), ("free", "ok")])
def test_no_call_makes_an_absent_name(world, abi, name, outcome):
    ways = ways_to_make(abi, name)
    script = "\n".join(f"touch file; {calls.script(world, abi, [way])}; rm -rf {name}"
                       for way in ways)
    result = world.sh(script, "--allow-write=.", "--deny-write=.env", "--deny-write=*.sql")
    assert calls.outcomes(result.ok()) == [outcome] * len(ways)


@pytest.mark.parametrize("name, outcome", [(".bashrc", "EROFS"), ("free", "ok")])
def test_no_spelling_makes_an_absent_name(world, name, outcome):
    world.files("sub/")
    world.symlink("sub/up", "..")
    world.symlink("../outside/alias", world.path(name))
    inside = Inside(world, "--allow-write=.")
    for way in (".//", "sub/../", "sub/up/", "../project/", f"{world.project}/", "/proc/self/cwd/",
                f"/proc/self/root{world.project}/"):
        inside.expect(f"create {way}{name} {outcome}")
        inside.attempt(f"unlink {name}")
    inside.expect(f"mkdir {name}/ {outcome}")
    inside.attempt(f"rmdir {name}")
    inside.expect(f"create ../outside/alias {outcome}")


def test_a_socket_cannot_be_bound_to_an_absent_name(world):
    code = "import socket; socket.socket(socket.AF_UNIX).bind({!r})"
    flags = "--allow-write=.", "--unix-sockets=all"
    world.python(code.format("free"), *flags).ok()
    world.python(code.format(".bashrc"), *flags).fails("Read-only file system")
    assert os.listdir(world.project) == ["free"]


def test_an_absent_ancestor_can_be_made_but_cannot_bring_the_name(world):
    world.files("ready/settings.json empty/")
    expect_inside(world, "--allow-write .", """
        rename ready .claude            EROFS
        symlink ready .claude           EROFS
        rename empty .claude            ok
        create .claude/settings.json    EROFS
        create .claude/notes            ok
        rename .claude other            ok""")


def test_a_glob_covers_new_files(world):
    world.files("ready/a.sql plain/a.txt")
    expect_inside(world, "--allow-write . --deny-write db/*.sql --deny-write **/*.pem", """
        rename ready db             EROFS
        symlink ready db            EROFS
        rename plain db             ok
        create db/new.sql           EROFS
        rename db/a.txt db/a.sql    EROFS
        link db/a.txt db/a.sql      EROFS
        symlink db way              ok
        create way/new.sql          EROFS
        create new.sql              ok
        mkdir deep                  ok
        create deep/key.pem         EROFS
        create deep/key             ok""")


# Names below the top.

def test_protected_names_can_be_unpacked_and_later_moved_and_removed_whole(world):
    world.files("../outside/.vscode/tasks.json ../outside/.mcp.json")
    world.host(f"git init -q .; {COMMIT}", cwd=world.outside).ok()
    world.sh("""
        git clone -q ../outside one; git clone -q ../outside two
        mkdir -p node_modules/a; git -C one archive HEAD | tar xC node_modules/a
    """, "--allow-write=.").ok()
    inside = Inside(world, "--allow-write=.")
    inside.expect_read_only("one/.vscode/tasks.json", "one/.mcp.json", "one/.git/config")
    inside.leave()
    world.sh("mv one three; git -C three status -s; rm -r two node_modules </dev/null",
             "--allow-write=.").ok()
    world.sh("rm -rf three", "--allow-write=.").ok()
    assert os.listdir(world.project) == []


@pytest.mark.parametrize("name", ["sub/.envrc", "sub/.vscode/tasks.json"])
def test_a_nested_name_that_is_removed_to_be_made_anew_comes_back(world, name):
    world.files(f"{name} sub/free")
    world.host(f"tar cf ../outside/old.tar {name} sub/free; rm sub/free").ok()
    path = world.write(name, "edited", 0o751)
    for _ in range(2):
        world.sh("tar xf ../outside/old.tar", "--allow-write=.").fails(name, "Read-only")
        assert (world.read(name), path.stat().st_mode & 0o777) == ("edited", 0o751)
    expect_inside(world, "--allow-write .", f"""
        unlink {name} ok \n create {name} EROFS \n write {name} EROFS \n unlink {name} ok""")
    assert world.read("sub/free") and not path.exists()


def test_a_clone_can_take_the_place_of_one_that_is_removed(world):
    world.files("../outside/.vscode/tasks.json ../outside/.envrc ../outside/.claude/settings.json")
    world.write("../outside/.lfsconfig", "")
    world.host(f"git init -q .; {COMMIT}", cwd=world.outside).ok()
    for _ in range(2):
        assert world.sh("rm -rf one; git clone -q ../outside one; git -C one status -s",
                        "--allow-write=.").ok() == ""


def test_a_nested_name_stays_protected_where_its_directory_is_moved(world):
    world.files("sub/.mcp.json sub/free")
    expect_inside(world, "--allow-write .", """
        rename sub moved        ok
        write moved/free        ok
        write moved/.mcp.json   EROFS
        unlink moved/.mcp.json  ok""")


def test_what_the_host_renames_over_a_nested_name_cannot_be_written(world):
    world.files("sub/.gitmodules sub/.gitmodules.lock sub/.envrc sub/.envrc.tmp sub/other.tmp")
    expect_inside(world, "--allow-write .", """
        write sub/.gitmodules.lock  EROFS
        write sub/.envrc.tmp        EROFS
        write sub/other.tmp         ok
        unlink sub/.envrc.tmp       ok""")


def test_the_way_that_a_rule_takes_protects_nothing_beyond_the_scan(world):
    world.files("a/b/c/d/.envrc a/.envrc")
    expect_inside(world, "--allow-write . --deny-write a/b/c/../x",
                  "write a/b/c/d/.envrc ok \n write a/.envrc EROFS")


def test_names_that_a_rename_makes_protected_are_the_commands_own(world):
    world.sh("""
        mkdir -p app/template/agents; echo a > app/template/agents/x; mv app/template app/.github
        echo b > app/.github/agents/x; rm -r app""", "--allow-write=.").ok()
    assert os.listdir(world.project) == []


def test_a_nested_name_stays_where_nothing_is_writable(world):
    world.files("a/b/.vscode/file c/.vscode/file")
    expect_inside(world, "--allow-write . --deny-read a --allow-read a/b",
                  "unlink a/b/.vscode/file EROFS \n unlink c/.vscode/file ok")


def test_the_way_that_a_rule_takes_stays_in_place(world):
    world.files("secret sub/.vscode/ other/.vscode/ free/.vscode/")
    world.symlink("sub/.vscode/way", "../../secret")
    expect_inside(world, "--allow-write . --deny-read sub/.vscode/way --deny-write other/../x", """
        unlink sub/.vscode/way  EBUSY
        rename sub moved        EBUSY
        rename other moved      EBUSY
        rename free moved       ok""")


# The host acts during a run.

@pytest.mark.parametrize("directory", [".", "sub"])
def test_a_name_that_the_host_creates_is_protected_from_then_on(world, directory):
    world.files("sub/")
    inside = Inside(world, "--allow-write=.")
    inside.expect("create first ok")
    world.host(f"cd {directory}; mkdir .idea; echo mine | tee .idea/file > .mcp.json").ok()
    inside.expect(f"""
        read {directory}/.idea/file     ok
        write {directory}/.idea/file    EROFS
        create {directory}/.idea/new    EROFS
        truncate {directory}/.mcp.json  EROFS
        replace {directory}/.mcp.json   refused""")
    inside.leave()
    assert world.read(f"{directory}/.mcp.json") == world.read(f"{directory}/.idea/file") == "mine\n"


def test_so_is_one_that_the_host_creates_where_the_command_has_removed_it(world):
    world.files("sub/.envrc")
    inside = Inside(world, "--allow-write=.")
    inside.expect("unlink sub/.envrc ok \n rmdir sub ok")
    world.files("sub/.envrc sub/free")
    inside.expect("write sub/.envrc EROFS \n write sub/free ok")


def test_so_is_an_old_file_that_the_host_gives_such_a_name(world):
    world.files("sub/example sub/free")
    inside = Inside(world, "--allow-write=.")
    world.host("mv sub/example sub/.envrc").ok()
    inside.expect("write sub/.envrc EROFS \n write sub/free ok")


def test_an_unsearchable_ancestor_does_not_unprotect_the_hosts_name(world):
    world.files("sub/")
    process = world.start("--allow-write=.", "-c", """
        cd sub; echo up; read _; chmod 0 ..
        for name in .envrc .idea/file; do (echo x >> $name) 2>/dev/null && echo $name; done
        chmod 755 "$OLDPWD"; echo x > free""")
    assert process.line() == "up"
    world.files("sub/.envrc sub/.idea/file")
    assert process.finish("\n").out == "" and world.read("sub/free") == "x\n"


@pytest.mark.parametrize("copy", [".env~", ".env.swp", "#.env#", ".env.bak", ".env.tmp.123"])
def test_an_editors_copy_of_a_hidden_file_is_hidden(world, copy):
    world.files(".env")
    flags = "--allow-write=.", "--deny-read=.env"
    inside = Inside(world, *flags)
    world.files(f"{copy} .env.example")
    inside.expect(f"read {copy} EACCES \n link {copy} other refused \n read .env.example ok")
    inside.expect(f"rename {copy} other refused")
    assert world.run(*flags, "--explain", copy).ok().startswith("hidden ")


@pytest.mark.parametrize("name, act, answer", [(".bashrc", "write", "EROFS"),
                                               (".env", "read", "EACCES")])
@pytest.mark.parametrize("is_symlink", [False, True])
def test_a_save_on_the_host_opens_no_window(world, name, act, answer, is_symlink):
    if is_symlink:
        world.symlink(name, world.write("target"))
    else:
        world.write(name)
    inside = Inside(world, "--allow-write=.", "--deny-read=.env")
    for _ in range(20):
        world.write("../outside/new").rename(world.path(name))
        inside.expect(f"{act} {name} {answer}")
    inside.leave()


# File systems.

def test_a_full_disk_needs_no_special_step(world):
    full = world.mounting("mount -t tmpfs -o mode=755,nr_inodes=2 none ../outside")
    expect_inside(world, f"--allow-write {world.outside}", """
        create ../outside/.bashrc   EROFS
        create ../outside/last      ok
        create ../outside/more      ENOSPC""", through=full)


@pytest.mark.only_as("root")
@pytest.mark.parametrize("mount", [
    "mount -t tmpfs -o casefold none ../outside; mkdir ../outside/a; chattr +F ../outside/a",
    "mkfs.vfat -C ../image 4096; mount -o loop ../image ../outside; mkdir ../outside/a",
], ids=["casefold", "FAT"])
def test_letter_case_makes_no_other_name(world, mount):
    through = world.mounting(f"({mount}) > /dev/null")
    if (tried := world.spawn("true", through=through).finish()).code != 0:
        pytest.skip(f"this file system cannot be made here: {tried.err.strip()}")
    world.path("../image").unlink(missing_ok=True)
    expect_inside(world, "--allow-write ../outside/a --deny-write ../outside/a/*.sql", """
        create ../outside/a/.BASHRC     EROFS
        create ../outside/a/new.SQL     EROFS
        create ../outside/a/Free        ok""", through=through)


@pytest.mark.only_as("root")
def test_a_tilde_makes_no_short_name_on_other_file_systems(world):
    expect_inside(world, "--allow-write ../outside", "create ../outside/HEAD~1.diff ok",
                  through=world.mounting("mount -t ramfs none ../outside"))


@pytest.mark.parametrize("kind", ["folding", "stable"])
def test_letter_case_makes_no_other_name_where_a_server_ignores_it(world, kind):
    script = "cd mnt; mkfifo Free; ! mkfifo .BASHRC new.SQL new.sql. .MCP.JSON.TMP"
    result = world.sh(script, "--allow-write=mnt", "--deny-write=mnt/*.sql",
                      **fuse(world, kind, "mnt"))
    assert result.code == 0 and result.err.count("Read-only file system") == 4, result


# The choice.

def shows_placeholders(world, *flags, **options):
    return world.sh("! touch .bashrc 2>/dev/null; ls -A", "--allow-write=.", *flags,
                    **options).ok() != ""


def test_the_key_chooses_and_the_plan_says_which(world):
    assert [shows_placeholders(world, f"--broker={value}") for value in ("auto", "yes", "no")] == [
        False, False, True]
    for flags, line in {
        "--allow-write=.": "broker: for writes\n",
        "--allow-write=. --broker=no": "placeholders, and no broker: broker = no\n",
        "--broker=auto": "no broker: nothing on the host is writable\n",
    }.items():
        assert line in world.run(*flags.split(), "--plan").ok()
    assert "yes  the broker\n" in world.run("--doctor").ok()


def test_only_a_file_hidden_in_a_writable_tree_makes_reads_cost(world):
    world.files(".env secrets/key ~/token")
    for name, costs in (".env", True), ("secrets", False), ("~/token", False):
        plan = world.run("--allow-write=.", f"--deny-read={name}", "--plan").ok()
        assert ("broker: for writes and reads" in plan) == costs


def test_under_another_listener_placeholders_take_over(world):
    through = [world.program("listening")]
    assert shows_placeholders(world, through=through)
    world.sh("true", "--allow-write=.", "--broker=yes", through=through).refused("already listens")
    assert "already listens" in world.run("--allow-write=.", "--plan", through=through).ok()
    assert "already listens" in world.run("--doctor", through=through).out


def test_a_command_gets_its_own_listener_or_landlock_only_with_no_broker(world):
    listener = world.program("listening"), "true"
    world.run("--allow-write=.", *listener).fails("busy")
    world.run("--allow-write=.", "--broker=no", *listener).ok()
    ask = calls.line(world, "native", "landlock_create_ruleset", 0, 0, 1)
    assert world.sh(ask, "--allow-write=.").code != 0
    world.sh(ask, "--allow-write=.", "--broker=no").ok()


def test_explain_names_the_glob_that_covers_a_new_file(world):
    flags = "--allow-write=.", "--deny-write=*.sql", "--explain=new.sql", "--explain=new.txt"
    sql, text = world.run(*flags).ok().splitlines()
    assert sql.startswith("readonly ") and "--deny-write" in sql and text.startswith("writable ")
    assert world.run("--broker=no", *flags).ok().startswith("writable ")


@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("order", [("yes", "no"), ("no", "yes")], ids="-".join)
def test_a_run_with_the_broker_beside_one_with_placeholders(world, order, leaver):
    world.host("git init -q .").ok()
    before = world.snapshot()
    runs = [Inside(world, "--allow-write=.", "--deny-write=.env", f"--broker={value}")
            for value in order]
    for _ in order:
        for run in runs:
            run.expect_reserved(".env", ".bashrc", ".git/commondir", ".claude/commands")
            run.expect("create free ok \n unlink free ok")
        runs.pop(leaver if len(runs) > 1 else 0).leave()
    assert world.snapshot() == before
