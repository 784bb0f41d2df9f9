"""An allow rule that adds nothing does no harm."""

import pytest
from world import each_back_end


@each_back_end
def test_an_allow_rule_within_another_does_no_harm(world):
    world.files("dist/old")
    flags = "--allow-write=.", "--allow-write=dist"
    world.sh("rm -rf dist", *flags).ok()
    world.sh("mkdir dist; mv dist other", *flags).ok()


def test_a_project_within_a_writable_tree_keeps_its_reserved_names(world):
    world.host("git init -q app").ok()
    flags = "--allow-write=.", "--allow-write=app"
    world.sh("echo > app/a; mkdir app/.vscode", *flags).fails(".vscode")


def test_an_allow_glob_passes_over_a_symlink_out_of_its_tree(world):
    world.symlink("out", "../outside")
    world.symlink("root", "/")
    flags = "--allow-write=.", "--allow-write=**/*", "--allow-read=/bin"
    world.sh("echo > a; echo > out/new", *flags).fails("out/new")


@pytest.mark.only_as("user")
def test_a_directory_that_cannot_be_created_only_gets_a_warning(world):
    world.outside.chmod(0o555)
    result = world.sh("echo ran", "--allow-write=../outside/cache/")
    assert result.out == "ran\n" and "cannot be created" in result.err
