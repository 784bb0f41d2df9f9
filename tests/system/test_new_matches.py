"""A deny_read glob hides what the host makes during a run, but not what the command makes."""

import os
import subprocess

import pytest
from inside import Inside, expect_inside
from kernel import children_of
from world import PYTHON, wait_until

SAVES = int(os.environ.get("SAVES", "300"))
SECRETS = "--allow-write=.", "--deny-read=**/*.pem", "--deny-read=**/.env*"
with_broker = pytest.mark.back_ends("broker", "landlock")
everywhere = pytest.mark.back_ends("broker", "placeholders", "landlock")


def save(world, name, content="secret\n"):
    world.write(world.outside / "new", content).rename(world.path(name))


def await_hidden(inside, path):
    wait_until(lambda: inside.attempt(f"read {path}") != "ok", f"{path} is hidden")


@with_broker
@pytest.mark.parametrize("name", [".env.local", "a/b/key.pem", "a/.env.d/key", ".envrc",
                                  "a/.key.pem.swp"])
def test_a_new_match_in_the_project_is_hidden_at_once(world, name):
    inside = Inside(world, *SECRETS)
    world.files(f"{name} a/open")
    inside.expect(f"""
        read {name}         EACCES
        write {name}        refused
        truncate {name}     refused
        link {name} other   refused
        rename {name} other refused
        unlink {name}       refused
        replace {name}      refused
        read a/open         ok""")
    assert world.read(name) == name


@with_broker
def test_a_directory_cannot_take_a_match_out_of_reach(world):
    inside = Inside(world, *SECRETS, "--deny-read=apps/*/key")
    world.files("apps/web/key apps/plain/file lib/key.pem .env.d/key")
    inside.expect("""
        rename apps/web web         EACCES
        rename apps old             EACCES
        rename .env.d shown         EACCES
        create .env.d/planted       EROFS
        rename apps/plain plain     ok
        rename apps/web apps/site   ok
        read apps/site/key          EACCES
        rename lib moved            ok
        read moved/key.pem          EACCES""")


@with_broker
def test_the_command_can_use_its_own_matches(world):
    assert world.sh(f"""
        echo 1 > a.pem; echo 2 >> a.pem; chmod 600 a.pem; cp a.pem .env; ln a.pem b.pem
        rm a.pem; mv b.pem plain; mv plain c.pem; ln c.pem linked
        {PYTHON} -ISc 'import os; os.mknod("n.pem")'; cat n.pem; echo > n.pem; rm n.pem
        mkdir -p tree/sub apps; echo 3 > tree/sub/file; echo 4 > tree/key; ln -s sub tree/link
        mv tree .env.d; cat .env c.pem linked .env.d/link/file
        mv .env.d apps/web; cat apps/web/key; mv apps/web tree; rm -r tree .env c.pem
        """, *SECRETS, "--deny-read=apps/*/key").ok().split() == list("12121234")
    assert sorted(os.listdir(world.path("."))) == ["apps", "linked"]


@with_broker
def test_making_a_name_first_does_not_get_the_command_the_hosts_file(world):
    inside = Inside(world, *SECRETS)
    inside.expect("create .env.a ok \n create .env.b ok \n mkdir .env.d ok \n read .env.a ok")
    save(world, ".env.a")
    world.path(".env.b").unlink()
    world.files(".env.b .env.d/key")
    inside.expect("""
        read .env.a         EACCES
        read .env.b         EACCES
        read .env.d/key     EACCES
        rename .env.d shown EACCES""")


RACER = """
import os
print("ready", flush=True)
while not os.path.exists("stop"):
    for act in (lambda: open(".env", "x").close(), lambda: print(open(".env").read(), end=""),
                lambda: os.rename(".env", "moved"), lambda: print(open("moved").read(), end="")):
        try:
            act()
        except OSError:
            pass
"""


@with_broker
def test_a_save_between_the_verdict_and_the_call_reveals_nothing(world):
    racer = world.start(*SECRETS, "--", PYTHON, "-ISc", RACER)
    assert racer.line() == "ready"
    for _ in range(SAVES * 5):
        save(world, ".env")
        world.path(".env").unlink(missing_ok=True)
    world.files("stop")
    assert racer.finish().ok() == ""


@with_broker
def test_the_way_to_a_glob_cannot_become_a_symlink(world):
    world.sh("""ln -s x free; mkdir a; ln -s ../x a/prod
             ! ln -s x conf; ! mv free conf; ! mv a conf; mkdir -p conf/prod""",
             "--allow-write=.", "--deny-read=conf/prod/*.key")
    assert world.path("conf/prod").is_dir()
    assert not world.path("conf").is_symlink() and not world.path("conf/prod").is_symlink()


@with_broker
def test_allow_rules_beat_a_glob_as_they_do_at_launch(world):
    world.files(".env.example .env.d/shown/old")
    inside = Inside(world, *SECRETS, "--allow-read=.env.example", "--allow-write=.env.d/shown")
    world.files(".env.d/shown/new .env.d/shown/key.pem")
    inside.expect("""
        read .env.example           ok
        read .env.d/shown/old       ok
        read .env.d/shown/new       ok
        read .env.d/shown/key.pem   EACCES""")


@with_broker
def test_allow_read_beats_a_glob_though_its_path_is_absent(world):
    world.symlink(".env.sample", ".env.real")
    inside = Inside(world, *SECRETS, "--allow-read=.env.example", "--allow-read=web/key.pem",
                    "--allow-read=.env.sample", "--allow-read=certs")
    world.files(".env.example .env.real lib/key.pem certs/key.pem")
    inside.expect("""
        read .env.example   ok
        read .env.real      EACCES
        read certs/key.pem  EACCES
        rename lib web      EACCES""")


@with_broker
def test_a_file_that_allow_read_names_is_no_copy_of_a_match(world):
    world.files("yarn.lock")
    expect_inside(world, "--allow-write=. --deny-read=y* --allow-read=yarn.lock",
                  "read yarn.lock ok")


def test_a_rename_looks_no_deeper_than_a_glob_can_match(world):
    inside = Inside(world, "--allow-write=.", "--deny-read=*/key")
    inside.expect("mkdir a ok \n mkdir a/b ok")
    world.path("a/b").chmod(0)
    inside.expect("rename a c ok")


@with_broker
def test_a_final_slash_leads_no_check_through_a_symlink(world):
    world.files("lib/key plain/file")
    world.python("""
        import ctypes, os
        os.symlink("lib", ".env.d")
        assert ctypes.CDLL(None).renameat2(-100, b"plain/", -100, b".env.d", 2) == 0
        """, *SECRETS).ok()
    assert world.read(".env.d/file") == "plain/file"


@with_broker
def test_a_deleted_match_stays_hidden_when_its_directory_moves(world):
    holder = world.start("--allow-write=.", "--deny-read=apps/*/key", "--", PYTHON, "-ISc", """
import os
input("ready\\n")
held = os.open("apps/web/key", os.O_PATH)
own = os.open(".", os.O_TMPFILE | os.O_WRONLY)
input("held\\n")
os.rename("apps/web", "web")
open(f"/proc/self/fd/{own}").close()
print("moved", flush=True)
print(open(f"/proc/self/fd/{held}").read())""")
    assert holder.line() == "ready"
    world.files("apps/web/key")
    holder.tell()
    assert holder.line() == "held"
    world.path("apps/web/key").unlink()
    holder.tell()
    assert holder.line() == "moved"
    holder.finish().fails("PermissionError")


def test_a_file_from_a_lower_layer_can_become_the_commands_match(world):
    world.mkdir("merged")
    overlay = world.mounting("""
        mount -t tmpfs none ../outside; cd ../outside; mkdir lower upper work; echo 1 > lower/a
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none "$OLDPWD/merged"
        cd "$OLDPWD"
        """)
    assert world.sh("cd merged; mv a a.pem; cat a.pem", "--allow-write=merged",
                    "--deny-read=merged/*.pem", through=overlay).ok() == "1\n"


@everywhere
@pytest.mark.parametrize("glob, made", [
    ("~/.ssh/id_*", "~/.ssh/id_new"), ("~/*/token", "~/tool/token"), ("~/**/*.pem", "~/a.pem"),
    ("~/.aws/*", "~/.aws/key"), ("~/vault-*/", "~/vault-1/key")])
@pytest.mark.parametrize("other", ["", "~/.ssh/id_old ~/old.pem"], ids=["alone", "rebuilt"])
def test_a_new_match_outside_the_project_is_hidden(world, glob, made, other):
    world.files(f"~/.ssh/config {other}")
    inside = Inside(world, f"--deny-read={glob}")
    world.files(made)
    await_hidden(inside, world.path(made))
    save(world, made)
    await_hidden(inside, world.path(made))
    inside.expect(f"read {world.path('~/.ssh/config')} ok")


def test_a_match_that_becomes_a_symlink_does_not_stop_the_sandbox(world):
    keys = world.mkdir("~/keys")
    inside = Inside(world, "--deny-read=~/keys/*.key")
    world.files("~/keys/first.key")
    await_hidden(inside, keys / "first.key")
    for number in range(SAVES):
        (keys / f"{number}.key").touch()
        (keys / "link").symlink_to("/dev/null")
        inside.expect("stat / ok")
        (keys / "link").rename(keys / f"{number}.key")
    world.files("~/keys/last.key")
    await_hidden(inside, keys / "last.key")
    inside.leave()


@pytest.mark.only_as("root")
def test_the_monitor_watches_no_hidden_directory(world):
    def count_watches(new, *flags):
        inside = Inside(world, "--deny-read=~/tools", "--deny-read=~/keys/*/", *flags)
        world.files(new)
        await_hidden(inside, world.path(new))
        infos = " ".join(f"/proc/{pid}/fdinfo/*" for pid in children_of(inside.process.pid))
        return subprocess.getoutput(f"cat {infos}").count("inotify wd:")

    world.files("~/tools/a/file ~/keys/old/file")
    assert count_watches("~/keys/a/key") == count_watches("~/keys/b/key",
                                                          "--deny-read=~/tools/*/key") > 0


def test_a_new_match_never_enters_a_rebuilt_directory(world):
    world.files("~/.ssh/id_old")
    inside = Inside(world, "--deny-read=~/.ssh/id_*")
    world.files("~/.ssh/id_new ~/.ssh/later")
    wait_until(lambda: inside.attempt(f"read {world.path('~/.ssh/later')}") == "ok", "it appears")
    inside.expect(f"stat {world.path('~/.ssh/id_new')} ENOENT")


def test_a_glob_for_directories_keeps_reads_free(world):
    flags = "--allow-write=.", "--deny-read=vault-*/"
    assert "broker: for writes\n" in world.run(*flags, "--plan").ok()
    inside = Inside(world, *flags)
    inside.expect("""
        mkdir vault-1       EROFS
        mkdir a             ok
        rename a vault-1    EROFS
        create vault-2      ok""")
    world.files("vault-1/key")
    inside.expect("rename vault-1 shown refused")
    await_hidden(inside, "vault-1/key")


@pytest.mark.parametrize("glob, reads", [
    (".env*", True), ("**/keys/", True), ("../*/key", True), ("../*", False),
    ("~/.ssh/id_*", False)])
def test_only_a_glob_that_can_match_in_the_project_sends_reads_to_the_broker(world, glob, reads):
    plan = world.run("--allow-write=.", "--allow-read=.", f"--deny-read={glob}",
                     "--plan").ok()
    assert ("for writes and reads" in plan) == reads


@everywhere
def test_explain_tells_what_would_be_hidden(world, back_end):
    def explain(path, *flags):
        return world.run(*flags, f"--explain={path}").ok().split()[0]

    expected = "writable" if back_end == "placeholders" else "hidden"
    assert explain("a/new.pem", *SECRETS) == expected
    assert explain("a/new.txt", *SECRETS) == "writable"
    assert explain(world.path("~/new.pem"), "--deny-read=~/**/*.pem") == "hidden"
    assert explain(world.path("~/a/new.pem"), "--deny-read=~/**/*.pem") == "readonly"
