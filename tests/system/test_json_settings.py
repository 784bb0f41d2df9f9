"""The settings of srt and Claude Code in a real sandbox. tests/unit/test_settings.c has more."""

import json

import pytest

PROBE = "exec 2>/dev/null; set +e; echo new > {}; echo changed > .env; cat secret; echo end"


@pytest.mark.parametrize("option", ["--settings", "--conf"])
def test_srts_settings(world, option):
    world.files(".env secret")
    files = {"allowWrite": ["."], "denyWrite": [".env"], "denyRead": ["secret"]}
    path = world.write("srt.json", json.dumps({"filesystem": files, "allowPty": True}))
    result = world.sh(PROBE.format("new") + "; : > srt.json", option, path)
    assert (result.out, result.err) == ("end\n", "")
    assert (world.read("new"), world.read(".env")) == ("new\n", ".env")
    assert json.loads(world.read("srt.json"))


def test_paths_of_other_machines_give_one_warning(world):
    files = {"allowWrite": [".", "/Users/me/cache/", "~/Library/", "/private/tmp/**", "C:\\cache"],
             "denyRead": ["/Users/me/.ssh", "%USERPROFILE%\\.ssh", "~/.aws"]}
    path = world.write("srt.json", json.dumps({"filesystem": files}))
    result = world.sh("echo new > new; cat new; test ! -e ~/Library", "--settings", path)
    assert (result.code, result.out) == (0, "new\n")
    assert result.err.count("\n") == 1 and "/Users/me/cache/ and 5 more" in result.err


def test_claudes_paths_start_at_the_project(world):
    world.files("sub/.env sub/secret")
    settings = {"permissions": {"deny": ["Edit(/sub/.env)"]},
                "sandbox": {"enabled": True, "filesystem": {"denyRead": ["./sub/secret"]}}}
    world.write(".claude/settings.json", json.dumps(settings))
    result = world.spawn("sh", "-c", 'cd sub; exec "$@"', "sh", world.nsbox, "--settings",
                         "../.claude/settings.json", "-c", PROBE.format("new")).finish()
    assert (result.out, result.err) == ("end\n", "")
    assert (world.read("sub/new"), world.read("sub/.env")) == ("new\n", "sub/.env")


@pytest.mark.parametrize("flags, kept", [
    ([], ["user.name=caller"]),
    (["--keep-env=PATH"], []),
    (["--set-env=GIT_CONFIG_COUNT=2", "--set-env=GIT_CONFIG_KEY_1=user.email",
      "--set-env=GIT_CONFIG_VALUE_1=policy"], ["user.name=caller", "user.email=policy"]),
], ids=["inherited", "dropped", "set"])
def test_safe_directories_add_to_gits_other_variables(world, flags, kept):
    for name in "a", "b":
        settings = json.dumps({"git": {"safeDirectories": [f"/{name}"]}})
        flags = [*flags, f"--settings={world.write(f'{name}.json', settings)}"]
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "caller"}
    listed = world.sh("git config --list --show-scope | grep ^command | cut -f2", *flags, env=env)
    assert listed.ok().split() == [*kept, "safe.directory=/a", "safe.directory=/b"]
