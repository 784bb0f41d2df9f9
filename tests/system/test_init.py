"""The starter policy from --init, tried as a new user would."""

import pytest

CREDENTIALS = """
    .ssh/id_ed25519 .gnupg/secring.gpg .netrc .git-credentials .pgpass .my.cnf .npmrc .yarnrc.yml
    .pypirc .aws/credentials .azure/msal_token_cache.json .kube/config .docker/config.json
    .config/gh/hosts.yml .config/gcloud/credentials.db .config/git/credentials .config/pip/pip.conf
    .config/rclone/rclone.conf .config/chromium/Default/Cookies .mozilla/firefox/p/logins.json
    .cargo/credentials.toml .cargo/config.toml .m2/settings.xml .gradle/gradle.properties
    .gem/credentials .terraform.d/credentials.tfrc.json .vault-token .bash_history .bashrc .env
    .claude/.credentials.json .claude.json .codex/auth.json .cache/huggingface/token
    .local/share/keyrings/login.keyring .local/state/tool/token .password-store/a.gpg
    .local/share/nsbox/homes/other/.claude.json .nvm/versions/node/v22/etc/npmrc
    Documents/recovery-codes.txt src/other/.env src/other/lib/key.rb""".split()
VARIABLES = """DATABASE_URL PGPASSWORD GITHUB_TOKEN ANTHROPIC_API_KEY OPENAI_API_KEY SENTRY_DSN
               AWS_SECRET_ACCESS_KEY npm_config__auth GIT_ASKPASS SSH_AUTH_SOCK""".split()
GITCONFIG = """
[user]
    name = Pat O'Neil, Jr
    email = home@example.org
[includeIf "gitdir:~/src/"]
    path = .gitconfig-work
[includeIf "gitdir:~/elsewhere/"]
    path = .gitconfig-elsewhere
[url "https://s3cret@example.org/"]
    insteadOf = https://example.org/
"""


def starter(world, **options):
    before = world.snapshot()
    text = world.run("--init", **options).ok()
    assert world.snapshot() == before
    return text


def program(world, name, text):
    return world.write(name, f"#!/bin/sh\n{text}\n", 0o755)


def test_work_is_possible_and_no_credential_can_be_read(world):
    for name in CREDENTIALS:
        world.write(f"~/{name}", "s3cret")
    world.write("~/.gitconfig", GITCONFIG)
    world.write("~/.gitconfig-work", "[user]\nemail = work@example.org\n")
    world.write("~/.gitconfig-elsewhere", "[user]\nemail = elsewhere@example.org\n")
    world.write("~/.config/git/ignore", "venv\n")
    world.write("~/.rustup/name", "rustup\n")
    program(world, "~/.cargo/bin/rustup", "mkdir ~/.cargo/registry && cat ~/.rustup/name")
    script = program(world, "~/.nvm/versions/node/v22/lib/cli", "echo nvm")
    world.symlink("~/.nvm/versions/node/v22/bin/cli", script)
    world.symlink("~/.local/bin/mine", program(world, "~/.local/pipx/m/bin/mine", "echo pipx"))
    tools = ".cargo/bin .nvm/versions/node/v22/bin .local/bin src/other/bin".split()
    world.env = {"HOME": str(world.home), **dict.fromkeys(VARIABLES, "s3cret"), "PATH": ":".join(
        [str(world.mkdir(f"~/{name}")) for name in tools] + ["/usr/bin", "/bin"])}
    world.project = world.mkdir("~/src/app/sub")
    world.host("git init -q ..; git init -q --bare ../remote.git").ok()

    policy = world.policy(starter(world))
    assert world.sh("""
        rustup; cli; mine; /usr/bin/python3 -m venv --without-pip venv; venv/bin/python -c ''
        echo a > ../a; git add ../a .; git commit -qm a; git push -q remote.git HEAD:refs/heads/a
        git log --format='%an <%ae>' --name-only; echo > /tmp/a""", policy).ok() == (
        "rustup\nnvm\npipx\nPat O'Neil, Jr <work@example.org>\n\na\n")
    search = f"grep -Rls s3cret {world.home} ~ /proc/[0-9]*/environ; env | grep s3cret; echo end"
    assert world.run(policy, "-c", search).ok() == "end\n"
    assert len(world.run("-c", search).ok().splitlines()) > len(CREDENTIALS) + len(VARIABLES)


@pytest.mark.parametrize("setup, directory", [
    ("git worktree add -q ../tree", "../tree"),
    ("git clone -q . ../r; git -c protocol.file.allow=always submodule -q add ../r sub", "sub"),
])
def test_a_commit_works_where_the_repository_lies_elsewhere(world, setup, directory):
    world.host(f"git init -q; git commit -qm a --allow-empty; {setup}").ok()
    here = world.mkdir(f"{directory}/deep")
    policy = world.policy(starter(world, cwd=here))
    world.sh("echo > ../b; git add -A; git commit -qm b", policy, cwd=here).ok()
    assert world.host("git log -1 --format=%s", cwd=here).ok() == "b\n"


@pytest.mark.only_as("user")
@pytest.mark.parametrize("trick", [
    "echo gitdir: $HOME/victim/.git > .git",
    "echo gitdir: $HOME/victim/.git/worktrees/tree > .git",
    "ln -s ~/victim/.git .git",
    "mkdir -p worktrees/a; echo gitdir: worktrees/a > .git; echo $PWD/.git > worktrees/a/gitdir;"
    "echo $HOME/victim/.git > worktrees/a/commondir",
    "git init -q; git config core.worktree ~/victim; git config core.excludesFile ~/victim/tool",
    "git init -q; git remote add origin https://victim.example/",
    "ln -s ~/victim bin",
    "mkdir bin; ln -s ~/victim/tool bin/tool",
    "ln -s ~/victim/tool linked",
    "printf '[core]\\nexcludesFile = ~/victim/tool\\n' > included",
])
def test_no_file_of_the_project_widens_the_policy(world, trick):
    program(world, "~/victim/tool", ":")
    world.symlink("~/bin/linked", world.project / "linked")
    world.write("~/.gitconfig", f"[include]\npath = {world.project}/included\n")
    world.host("cd ~/victim; git init -q; git commit -qm a --allow-empty;"
               "git worktree add -q ../tree").ok()
    world.host(trick).ok()
    text = starter(world, env={"PATH": f"{world.project}/bin:bin:{world.home}/bin:/usr/bin"})
    assert f"allow_write = {world.project}\n" in text and "victim" not in text


@pytest.mark.only_as("user")
def test_an_odd_name_stays_one_path(world):
    here = world.mkdir("~/it's a [b]*, $c #d")
    world.sh("echo > made", world.policy(starter(world, cwd=here)), cwd=here).ok()
    world.run("--init", cwd=world.mkdir("a\nallow_write = ~")).refused("cannot name")


@pytest.mark.only_as("user")
def test_the_home_is_never_taken_for_the_project(world):
    world.host("git init -q ~").ok()
    world.run("--init", cwd=world.home).refused("contains your home directory")
    assert "allow_write = ~/notes\n" in starter(world, cwd=world.mkdir("~/notes"))
    world.run("--init", "policy.ini").refused("--init > FILE")


def test_tmp_is_never_taken_for_the_project(world):
    world.run("--init", cwd="/tmp").refused("would discard")


def test_home_is_passed_on_if_the_policy_keeps_the_callers(world):
    policy = world.policy(starter(world))
    assert world.sh("echo $HOME", policy, "--home=host").ok() == f"{world.home}\n"
