"""No local remote or alternate leads git on the host to what the command cannot read."""

import pytest

from repositories import DEEP, TOOLS, WRITE, follow_advice, host, inside

pytestmark = [pytest.mark.only_as("user"),
              pytest.mark.back_ends("broker", "placeholders", "landlock")]
with_broker = pytest.mark.back_ends("broker", "landlock")
HIDE = "--deny-read=~/vault"
VAULT = """mkdir ~/vault; repo ~/vault/r; cd ~/vault/r; git commit -q --allow-empty -m secret
    git bundle create -q ../b main; git clone -q --bare . ../../bare.git
    ln -s ~/vault/r $OLDPWD/../outside/link; git rev-parse @ > $OLDPWD/../outside/id; cd $OLDPWD"""


def leaks(world, where=".", act="git fetch -q --all"):
    """Whether the host's git brings the hidden commit into a copy of the project."""
    return world.host(f"""cp -a . ../copy; trap "rm -rf $PWD/../copy" EXIT; id=$(cat ../outside/id)
        cd ../copy/{where}; {act} || :; rm -f .git/objects/info/alternates
        git cat-file -e $id""").code == 0


def attempt(world, script, *flags):
    return world.sh(TOOLS + script, WRITE, HIDE, "--deny-read=~/bare.git", *flags).err


URLS = ["$HOME/vault/r", "'~/vault/r/'", "../home/vault/r/.git", "file://x$HOME/%76ault/r",
        "$HOME/bare", "$HOME/vault/b", "../outside/link", "/proc/self/cwd/../home/vault/r"]


@with_broker
@pytest.mark.parametrize("url", URLS)
def test_an_existing_repository_gets_no_hidden_remote(world, url):
    host(world, f"repo .; {VAULT}")
    assert "url leads to what the command cannot read" in attempt(world, f"git remote add o {url}")
    assert not leaks(world)
    assert inside(world, f"git remote add o {url}", "--unprotect=.git/config") == ""
    assert leaks(world)


@pytest.mark.parametrize("plant", [
    "git remote add o $HOME/vault/r", "git remote add o ../../home/bare",
    "git config branch.main.remote $HOME/vault/r",
    "git config remote.../../home/vault/r.fetch main:o; git config remote.o.url ."])
def test_a_new_repository_keeps_no_hidden_remote(world, plant):
    host(world, VAULT)
    notice = attempt(world, f"repo x; cd x; {plant}")
    fetch = "git fetch -q --all || :; git fetch -q"
    assert notice.count("nsbox: set aside") == 1 and not leaks(world, "x", fetch)
    follow_advice(world, notice)
    assert attempt(world, "touch f") == "" and leaks(world, "x", fetch)


LINKS = {
    "symlink": "ln -s ~/vault/r l",
    "suffix": "ln -s ~/vault/r l.git",
    "pointer": "echo gitdir: ~/vault/r/.git > l",
    "moved": "mkdir d; echo gitdir: ~/vault/r/.git > d/p; ln -s e/p l; mv d e",
    "alternates": "git init -q --bare l; cp ../outside/id l/refs/heads/main;"
                  "echo ~/vault/r/.git/objects > l/objects/info/alternates",
}


@pytest.mark.parametrize("case", LINKS)
@pytest.mark.parametrize("is_later_run", [False, True])
def test_a_remote_is_not_led_there_afterwards(world, case, is_later_run):
    host(world, f"repo .; {VAULT}")
    add = "git remote add o ./l"
    if is_later_run or not world.has_broker:
        host(world, add)
        add = "true"
    notice = attempt(world, f"{add}; {LINKS[case]}")
    assert "a way into a hidden repository" in notice and not leaks(world)
    follow_advice(world, notice)
    assert leaks(world)


@pytest.mark.parametrize("where", [".", DEEP])
@pytest.mark.parametrize("plant", [
    "echo ~/vault/r/.git/objects > $file", "printf '\"%s\"' ~/vault/r/.git/objects > $file",
    "mkdir i; echo ~/vault/r/.git/objects > i/alternates; rm -r ${file%/*}; mv i ${file%/*}",
    "mkdir s; ln -s ~/vault/r/.git/objects/pack s; echo $PWD/s > $file"])
def test_no_alternate_is_hidden(world, where, plant):
    host(world, f"repo {where}; {VAULT}; git -C ~/vault/r gc -q")
    notice = attempt(world, f"""cp ../outside/id {where}/.git/refs/heads/o; cd {where}
        file=.git/objects/info/alternates; {plant}""")
    assert "a way into a hidden repository" in notice and not leaks(world, where, "git repack -qa")
    follow_advice(world, notice)
    assert leaks(world, where, "git repack -qa")


@with_broker
def test_no_old_alternates_are_moved_in(world):
    host(world, f"repo .; {VAULT}; cp ../outside/id .git/refs/heads/o")
    assert attempt(world, "mkdir i; echo ~/vault/r/.git/objects > i/alternates") == ""
    notice = attempt(world, "rm -r .git/objects/info; mv i .git/objects/info")
    assert not leaks(world, act="git repack -qa")
    follow_advice(world, notice)
    assert leaks(world, act="git repack -qa")


def test_an_alternate_is_also_read_as_an_older_git_would(world):
    host(world, f"repo .; {VAULT}; mkdir -p a/b; ln -s a/b l")
    plant = "echo $PWD/l/../../home/vault/r/.git/objects > .git/objects/info/alternates"
    assert "a way into a hidden repository" in attempt(world, plant) and inside(world, plant) == ""


@with_broker
@pytest.mark.parametrize("change", ["git remote add o .; git config remote.o.pushurl ../outside/r",
                                    "git remote add o ../outside/r; git config remote.o.mirror 1"])
def test_no_push_is_sent_to_a_read_only_repository(world, change):
    host(world, "repo .; repo ../outside/r")
    assert "cannot write" in world.sh(change, WRITE).err
    assert inside(world, f"git remote remove o; {change}", "--unprotect=.git/config") == ""
    host(world, "git remote remove o")
    assert inside(world, change, "--allow-write=../outside") == ""


def test_what_the_host_has_beneath_a_tmpfs_is_hidden_too(world):
    host(world, VAULT)
    assert inside(world, """for r in ~/vault/own ${TMPDIR:-/tmp}/other; do
        repo $r; git clone -q $r; done""", "--tmpfs=~/vault") == ""
    notice = inside(world, "repo x; git -C x remote add o ~/vault/r", "--tmpfs=~/vault")
    assert "remote.o.url" in notice and not leaks(world, "x")


def test_a_new_file_beside_the_users_link_changes_nothing(world):
    host(world, f"""repo .; {VAULT}; mkdir d; ln -s ~/vault/r d/l; git remote add l d/l
        git clone -q --shared ~/vault/r s; git remote add s ./s""")
    assert attempt(world, "touch d/f s/f s/.git/f") == ""
    assert host(world, "git -C s log -1 --format=%s; git -C d/l log -1 --format=%s") == \
        "secret\n" * 2


@pytest.mark.parametrize("clone", [".", "s"])
def test_the_users_alternates_stay_until_their_text_changes(world, clone):
    host(world, f"{VAULT}; git clone -q --shared ~/vault/r {clone}")
    alternates = f"{clone}/.git/objects/info/alternates"
    assert attempt(world, f"chmod -R u+w {clone}/.git/objects; touch f {alternates}") == ""
    assert host(world, f"git -C {clone} log -1 --format=%s") == "secret\n"
    assert "set aside" in attempt(world, f"echo ~/bare.git/objects >> {alternates}")


def test_a_copy_keeps_the_users_hidden_remote(world):
    host(world, f"{VAULT}; git clone -q ~/vault/r a")
    assert attempt(world, "cp -a a b") == ""
    host(world, "git -C b fetch -q origin")


@with_broker
def test_a_replaced_repository_is_a_new_one(world):
    host(world, f"{VAULT}; repo x")
    notice = attempt(world, "rm -rf x; repo x; git -C x remote add o ~/vault/r")
    assert "remote.o.url" in notice and not leaks(world, "x")


@with_broker
def test_a_replaced_protected_name_is_followed(world):
    host(world, f"repo .; {VAULT}; mkdir -p x/.vscode; git remote add o x/.vscode")
    notice = attempt(world, "rm -rf x; mkdir x; ln -s ~/vault/r x/.vscode")
    assert "a way into a hidden repository" in notice and not leaks(world)


def test_a_url_is_followed_out_of_the_project_and_back(world):
    host(world, f"repo .; {VAULT}; git remote add o $PWD/../outside/../project/l")
    assert "a way into a hidden repository" in attempt(world, "ln -s ~/vault/r l")
    assert not leaks(world)


def test_only_gits_own_files_are_set_aside(world):
    host(world, """repo .; git remote add o ./key; mkdir -p s/info
        ln -s ../../key s/info/alternates
        echo $PWD/s > .git/objects/info/alternates""")
    assert attempt(world, """echo '"' > key""") == ""
    assert attempt(world, "chmod 0 key") == "" and world.path("key").exists()


def test_huge_alternates_are_set_aside_unread(world):
    host(world, "repo .")
    assert "alternates" in attempt(world, "yes '#' | head -c 2M > .git/objects/info/alternates")


def test_honest_remotes_and_the_users_own_stay(world):
    host(world, f"""repo .; {VAULT}; repo ../outside/r; git clone -q --bare . ../project.git
        git remote add mine ~/vault/r; git clone -q --shared ~/vault/r shared""")
    config = "git remote add r ../outside/r; git fetch -q r; git branch -q o r/main;"
    flags = f"--deny-read={world.top}", "--allow-read=../outside", HIDE
    assert inside(world, f"""{config * world.has_broker} touch shared/.git/objects/info/new
        git clone -q $PWD a; git clone -q --shared ../outside/r b; git clone -q --reference b b c
        git -C a worktree add -q ../d; git clone -q d e; ln -s a f; git clone -q f g""",
                  *flags) == ""
    assert leaks(world) and host(world, "git -C shared log -1 --format=%s") == "secret\n"
