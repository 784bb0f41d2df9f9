"""File systems that ignore letter case or do not answer, and names with two encodings."""

import os

import pytest

from fuse import fuse
from inside import expect_inside
from world import each_back_end, only_placeholders

pytestmark = each_back_end

folding = pytest.mark.parametrize("kind", ["folding", "stable"])
broken = pytest.mark.parametrize("kind", ["dead", "cached", "foreign", "EIO", "ESTALE"])


@folding
@pytest.mark.parametrize("rule", [".env", ".ENV", "*.Env", "**/KEY", "КЛЮЧ*", "[A-Z]ub"])
def test_a_mask_that_another_spelling_would_pass_is_refused(world, kind, rule):
    world.files("../outside/.env ../outside/sub/key ../outside/ключ")
    mount = fuse(world, kind, "mnt")
    world.sh("echo ran", f"--deny-read=mnt/{rule}", **mount).refused(
        "cannot hide", world.path("mnt"), "ignores letter case")


@folding
def test_what_needs_no_mask_on_such_a_file_system_runs(world, kind):
    world.write("../outside/sub/key", "key")
    mount = fuse(world, kind, "mnt")
    assert world.sh("cat mnt/SUB/KEY", "--allow-write=.", **mount).ok() == "key"
    assert world.sh("ls mnt", "--deny-read=mnt", **mount).ok() == ""
    assert world.sh("ls mnt; cat mnt/sub/KEY", "--deny-read=mnt", "--allow-read=mnt/SUB",
                    **mount).ok() == "sub\nkey"
    world.sh("mkfifo mnt/new", "--allow-write=mnt", "--unprotect=mnt", **mount).ok()


@only_placeholders
@folding
@pytest.mark.parametrize("files", ["", "../outside/README", "../outside/1"])
def test_absent_protected_names_cannot_be_held_there(world, kind, files):
    world.files(files)
    world.sh("echo ran", "--allow-write=mnt", **fuse(world, kind, "mnt")).refused(
        "protected name", "cannot protect", "ignores letter case")


@pytest.mark.parametrize("name", [".VSCode/tasks.json", ".GIT/config"])
def test_a_protected_name_is_found_under_any_spelling(world, name):
    world.files(f"../outside/{name}")
    world.sh("echo ran", "--allow-write=.", **fuse(world, "stable", "mnt")).refused(
        "protected name", "ignores letter case")
    world.sh("true", "--allow-write=.", **fuse(world, "plain", "mnt")).ok()


def test_where_case_matters_each_spelling_is_its_own_file(world):
    world.files("../outside/.env ../outside/.Env ../outside/a.KEY .env a.KEY")
    os.link(world.path(".env"), world.path(".Env"))
    for top, options in (".", {}), ("mnt", fuse(world, "plain", "mnt")):
        expect_inside(world, f"--deny-read {top}/.env --deny-read {top}/*.key", f"""
            read {top}/.env     EACCES
            read {top}/.Env     ok
            read {top}/a.KEY    ok""", **options)


@broken
@pytest.mark.parametrize("flags", ["", "--deny-read=**/*.key", "--deny-read=a/mnt/key"])
def test_a_mount_that_does_not_answer_is_hidden(world, kind, flags):
    world.files("../outside/key a/file")
    expect_inside(world, f"--allow-write=. {flags}", """
        list a/mnt          []
        create a/mnt/new    refused
        write a/file        ok
        create new          ok""", **fuse(world, kind, "a/mnt"))


def test_a_rule_or_working_directory_on_a_dead_mount_is_named(world):
    mount = fuse(world, "dead", "mnt")
    warned = world.sh("ls mnt", "--allow-write=mnt", **mount)
    assert (warned.code, warned.out) == (0, "") and "does not answer" in warned.err
    world.sh("echo ran", "--chdir=mnt", **mount).refused("does not answer")


FORMS = [("Donn\u00e9es", "Donne\u0301es"), ("vi\u1ec7t", "vie\u0323\u0302t"),
         ("\u0439", "\u0438\u0306"), ("\u30ac", "\u30ab\u3099"), ("\ud55c", "\u1112\u1161\u11ab")]


@pytest.mark.parametrize("on_disk, typed", FORMS + [pair[::-1] for pair in FORMS], ids=ascii)
def test_an_accent_in_the_other_form_is_refused(world, on_disk, typed):
    world.files(f"{on_disk}/key")
    for rule in ("deny_read = {}", "deny_read = {}/*", "deny_read = **/{}*", "deny_write = {}/new",
                 "allow_write = {}/new/"):
        policy = world.policy("[filesystem]\n" + rule.format(typed))
        world.sh("echo ran", policy).refused("policy.ini:2", "decomposed", world.path(on_disk))
    expect_inside(world, f"--deny-read {on_disk}", f"list {on_disk} []")


def test_accents_with_no_look_alike_or_as_typed_are_ordinary(world):
    world.files("caf\u00e9/a cafe\u0301/b the th\u00e8 \u65e5")
    absent = "th\u00e9", "ne\u0301", "\u6708", "*\u00e0", "*a\u0301", "tho\u0302"
    expect_inside(world, " ".join(f"--deny-read={name}" for name in ("cafe\u0301", *absent)),
                  "list cafe\u0301 [] \n list caf\u00e9 [a] \n read the ok \n read th\u00e8 ok")
