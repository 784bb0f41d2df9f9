"""The host creates and replaces files while a command runs."""

import os
import socket
import time

import pytest
from inside import Inside
from world import PYTHON, wait_until

SAVES = int(os.environ.get("SAVES", "300"))


def save(world, name, content):
    world.write(world.outside / "new", content).rename(world.path(name))


def eventually(inside, act, outcome="ok"):
    wait_until(lambda: inside.attempt(act) == outcome, f"{act} gives {outcome}")


def shell(world, *flags):
    """Returns a function that runs one line inside, and returns its first line of output."""
    process = world.start(*flags, "--", "sh")

    def ask(line):
        process.tell(f'echo "$( ({line}) 2>/dev/null | head -n 1)"')
        return process.line()

    assert ask("echo up") == "up"
    return ask


@pytest.mark.parametrize("place", ["small", "large", "in a repository", "symlink"])
def test_a_hidden_file_is_never_readable(world, place):
    world.files("~/other")
    if place == "symlink":
        world.symlink("~/.netrc", world.write(world.outside / "netrc", "secret\n"))
    else:
        world.write("~/.netrc", "secret\n")
    if place == "large":
        world.files(" ".join(f"~/{number}" for number in range(600)))
    if place == "in a repository":
        world.host("git init -q ~").ok()
    reader = world.start("--deny-read=~/.netrc", "--", "sh", "-c", """
        cat ~/other; echo
        until [ -e ~/stop ]; do
            for name in ~/.netrc ~/.netrc~ ~/.netrc.swp; do read -r x < $name && echo $x; done
        done 2>/dev/null; true""")
    assert reader.line() == "~/other"
    for number in range(SAVES):
        save(world, "~/.netrc.swp", "secret\n")
        if number % 2:
            world.path("~/.netrc").rename(world.path("~/.netrc~"))
        save(world, "~/.netrc", "secret\n")
    world.files("~/stop")
    assert reader.finish().ok() == ""


@pytest.mark.back_ends("broker", "placeholders", "landlock")
@pytest.mark.parametrize("denied, made", [
    ("~/.netrc", "~/.netrc"), ("~/.aws", "~/.aws/key"), ("~/.config/gh", "~/.config/gh/key")])
@pytest.mark.parametrize("other", [[], ["--deny-read=~/old"]], ids=["alone", "rebuilt"])
def test_a_hidden_path_that_the_host_creates_later_is_hidden(world, denied, made, other):
    world.files("~/old ~/open")
    inside = Inside(world, f"--deny-read={denied}", *other)
    world.files(made)
    wait_until(lambda: inside.attempt(f"read {world.path(made)}") != "ok", "it is hidden")
    inside.expect(f"read {world.path('~/open')} ok")
    inside.leave()
    assert world.run("cat", world.path(made)).ok() == made


@pytest.mark.back_ends("broker", "landlock")
@pytest.mark.parametrize("denied, made", [
    (".env", ".env"), ("config/prod/key", "config/prod/key"), ("secrets", "secrets/key")])
def test_a_hidden_name_in_the_project_is_never_readable_once_the_host_creates_it(
        world, denied, made):
    reader = world.start("--allow-write=.", f"--deny-read={denied}", "-c", f"""
        cat {made}; mkdir -p "$(dirname {made})" && echo planted > {made}; echo ready
        until test -e stop; do read -r line < {made} && echo "$line"; done 2>/dev/null; echo end""")
    assert reader.line() == "ready"
    assert not world.path(denied).exists()
    world.files(f"{made} stop")
    result = reader.finish()
    assert result.out == "end\n"
    assert "No such file" in result.err and "Read-only file system" in result.err
    assert world.run("--allow-write=.", "cat", made).ok() == made


@pytest.mark.back_ends("broker", "placeholders")
@pytest.mark.parametrize("rules", [
    "--deny-read=a", "--deny-read=a/", "--deny-read=a --deny-write=a"])
def test_a_hidden_name_in_the_project_gets_its_mask_when_the_host_saves_it(world, rules):
    world.files("open")
    inside = Inside(world, "--allow-write=.", *rules.split())
    save(world, "a", "secret")
    wait_until(lambda: inside.attempt("read a") == "EACCES", "it is hidden")
    inside.expect("read open ok")
    inside.leave()
    assert world.read("a") == "secret"


def test_the_command_cannot_redirect_an_absent_hidden_name(world):
    world.files("real/ other/")
    world.symlink("link", "real")
    flags = "--allow-write=.", "--deny-read=link/key", "--deny-read=a/key"
    world.sh("touch real/free; ! ln -sfn other link; ! ln -s other a; touch other/key", *flags)
    assert world.path("other/key").exists() and world.path("real/free").exists()
    assert os.readlink(world.path("link")) == "real" and not os.path.lexists(world.path("a"))


def test_reads_are_not_brokered_for_a_file_outside_the_writable_trees(world):
    world.files("~/.netrc .env")
    flags = "--allow-write=.", "--plan"
    assert "broker: for writes\n" in world.run(*flags, "--deny-read=~/.netrc").ok()
    assert "broker: for writes and reads\n" in world.run(*flags, "--deny-read=.env").ok()
    for directory in "absent/", "absent/**":
        assert "broker: for writes\n" in world.run(*flags, f"--deny-read={directory}").ok()


def test_the_neighbours_of_a_hidden_file_follow_the_host(world):
    world.files("~/.netrc ~/saved ~/removed ~/becomes-directory ~/directory/file")
    world.symlink("~/link", "saved")
    ask = shell(world, "--deny-read=~/.netrc")
    save(world, "~/saved", "new")
    world.files("~/added ~/added-directory/file")
    world.host("cd; rm removed becomes-directory; mkdir becomes-directory; ln -sf added link").ok()
    listing = " ".join(sorted(os.listdir(world.home)))
    wait_until(lambda: ask("echo $(LC_ALL=C ls -A ~)") == listing, "the listings agree")
    wait_until(lambda: ask("cat ~/saved ~/link ~/added-directory/file")
               == "new~/added~/added-directory/file", "the contents agree")
    wait_until(lambda: ask("stat -c %F ~/becomes-directory") == "directory", "the type agrees")
    assert ask("echo x > ~/added && echo written") == ""


def test_renaming_does_not_reveal_what_is_hidden(world):
    world.files("~/.netrc ~/.ssh/key ~/.config/gh/token")
    ask = shell(world, "--deny-read=~/.netrc", "--deny-read=~/.ssh", "--deny-read=~/.config/gh")
    world.host("cd; mv .netrc a; mv .ssh b; mv .config c; echo seen > d").ok()
    wait_until(lambda: ask("cat ~/d") == "seen", "the new file appears")
    assert ask("cat ~/a ~/b/key ~/c/gh/token") == ""


@pytest.mark.parametrize("hides_home", [False, True])
def test_an_allowed_file_stays_writable(world, hides_home):
    world.files("~/state ~/other")
    ask = shell(world, "--allow-write=~/state", *["--deny-read=~"] * hides_home)
    for number in range(3):
        save(world, "~/state", f"host {number} ")
        wait_until(lambda: ask("cat ~/state && true >> ~/state && echo open")
                   == f"host {number} open", "the new file is writable")
        ask("printf inside >> ~/state")
        assert world.read("~/state") == f"host {number} inside"
    assert ask("echo x > ~/other && echo written") == ""


def test_an_allowed_file_stays_readable(world):
    world.files("~/.ssh/config ~/.ssh/key")
    ask = shell(world, "--deny-read=~/.ssh", "--allow-read=~/.ssh/config")
    save(world, "~/.ssh/config", "new")
    wait_until(lambda: ask("cat ~/.ssh/config ~/.ssh/key") == "new", "the new file appears")
    assert ask("echo x > ~/.ssh/config && echo written") == ""


@pytest.mark.parametrize("flags", ["--deny-read=~/now --allow-read=~/now/file",
                                   "--deny-read=~/now/secret"])
def test_replacing_a_directory_costs_the_host_no_file(world, flags):
    names = ["now", *map(str, range(SAVES))]
    world.files(" ".join(f"~/{name}/file ~/{name}/secret" for name in names))
    inside = Inside(world, *flags.split())
    for number, name in enumerate(names[1:]):
        world.path("~/now").rename(world.path(f"~/old-{name}"))
        world.path(f"~/{name}").rename(world.path("~/now"))
        time.sleep(number % 30 / 10000)  # The next swap falls at another point of the pass.
    inside.leave()
    assert sorted(path.read_text().strip() for path in world.home.glob("*/file")) == sorted(
        f"~/{name}/file" for name in names)


def test_a_symlink_in_place_of_an_allowed_file_allows_nothing(world):
    world.files("~/state ~/witness ~/other")
    inside = Inside(world, "--allow-write=~/state", "--allow-write=~/witness")
    world.host("cd; ln -sf other state").ok()
    save(world, "~/witness", "")
    eventually(inside, f"write {world.path('~/witness')}")
    inside.expect(f"write {world.path('~/state')}  EROFS")


@pytest.mark.parametrize("hides_directory", [False, True])
def test_an_allowed_socket_can_be_replaced(world, hides_directory):
    def serve(name):
        path = world.outside / name
        path.unlink(missing_ok=True)
        server = world.cleanups.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(path))
        server.listen(1000)
        world.own(path)
        return server

    def connects(name):
        code = "import socket, sys; socket.socket(1).connect(sys.argv[1]); print(1)"
        return ask(f"{PYTHON} -ISc '{code}' {world.outside / name}") == "1"

    server = serve("allowed")
    serve("other")
    flags = ["--unix-sockets=private", f"--allow-unix-sockets={world.outside}/allowed",
             *[f"--deny-read={world.outside}"] * hides_directory]
    if "Landlock" in world.run(*flags, "--", "true").err:
        pytest.skip("this kernel's Landlock cannot allow a single socket")
    ask = shell(world, *flags)
    assert connects("allowed")
    for _ in range(2):
        server.close()
        server = serve("allowed")
        serve("other")
        wait_until(lambda: connects("allowed"), "the new socket can be reached")
        assert not connects("other")
