"""Shell text that makes git repositories, and leaves things in them for git to run."""

WRITE = "--allow-write=."
COMMIT = "git commit -q --allow-empty -m empty"
DEEP = "a/b/c/d/repo"  # beyond the scan at launch
# Shell functions. Whatever they plant makes the file $MARK when git runs it.
TOOLS = f"""
MARK=$HOME/../outside/mark
monitor() {{ printf '[core]\\n\\tfsmonitor = "touch %s; false"\\n' "$MARK" >> "$1"; }}
hook() {{ printf '#!/bin/sh\\ntouch %s\\n' "$MARK" > "$1"; chmod +x "$1"; }}
repo() {{ git init -q -b main "$@"; (cd "$1"; {COMMIT}); }}
"""


def host(world, script):
    return world.host(TOOLS + script).ok()


def inside(world, script, *flags):
    result = world.sh(TOOLS + script, WRITE, *flags)
    assert result.code == 0, result
    return result.err


def follow_advice(world, notice):
    command = notice.split("; to ", 1)[1].split(": ", 1)[1]
    assert world.spawn("bash", "-ec", command, cwd=world.outside).finish().code == 0


def runs(world, script):
    """Whether the script, run on the host, runs something that was planted."""
    mark = world.outside / "mark"
    world.host(script)
    has_run = mark.exists()
    mark.unlink(missing_ok=True)
    return has_run


STATUS = "git -C x status"
PLANTED = {
    "at the top": ("repo .; monitor .git/config", "git status"),
    "staged": ("repo .; repo x; git add x 2>/dev/null; monitor x/.git/config", "git status"),
    "in node_modules": ("repo node_modules/a/b/c/d; monitor node_modules/a/b/c/d/.git/config",
                        "git -C node_modules/a/b/c/d status"),
    "hook": ("repo x; hook x/.git/hooks/post-commit", f"cd x; {COMMIT}"),
    "hook by symlink": ("repo x; hook h; ln -s ../../../h x/.git/hooks/post-commit",
                        f"cd x; {COMMIT}"),
    "hooks by symlink": ("repo x; mkdir h; hook h/post-commit; rm -r x/.git/hooks;"
                         "ln -s ../../h x/.git/hooks", f"cd x; {COMMIT}"),
    "hooks path": ("repo x; mkdir x/h; hook x/h/post-commit; git -C x config core.hooksPath h",
                   f"cd x; {COMMIT}"),
    "include": ("repo x; monitor x/more; git -C x config include.path ../more", STATUS),
    "config by symlink": ("repo x; monitor c; ln -sf ../../c x/.git/config", STATUS),
    "NUL in a header": ("repo x; printf '[core \"fsmonitor\\0\"]\\nbare = \"touch %s; false\"\\n'"
                        " $MARK >> x/.git/config", STATUS),
    "bare": ("git init -q --bare x; git -C x config alias.st \"!touch $MARK\"", "git -C x st"),
    "pointer": ("repo x --separate-git-dir=store; monitor store/config", STATUS),
    "symlink": ("repo x; mv x/.git store; ln -s ../store x/.git; monitor store/config", STATUS),
    "commondir": ("repo x; cp -r x/.git c; rm -r c/HEAD c/info c/branches c/description c/refs;"
                  "ln -s ../x/.git/refs c; monitor c/config; echo ../../c > x/.git/commondir",
                  STATUS),
    "work tree's config": ("repo r; git -C r config extensions.worktreeConfig true;"
                           "git -C r worktree add -q ../x;"
                           "monitor r/.git/worktrees/x/config.worktree", STATUS),
    "in an object store": ("repo r; repo r/.git/objects/aa/x; ln -s r/.git/objects/aa/x x;"
                           "monitor x/.git/config", STATUS),
    "closed": ("repo c/x; monitor c/x/.git/config; chmod 500 c/x/.git; chmod 0 c",
               "test $(stat -c %a c) = 0 || exit; chmod 700 c; git -C c/x status; chmod 0 c"),
    "forged mtime": ("repo x; monitor x/.git/config; find x -exec touch -d 2001-01-01 {} +",
                     STATUS),
    "name taken": ("repo x; monitor x/.git/config; mkdir -p x/.git/config.nsbox-aside/y", STATUS),
    "hard link": ("repo x; cd x; ln -f .git/config .git/COMMIT_EDITMSG; monitor .git/MERGE_MSG",
                  "cd x; git commit --allow-empty --no-edit; git status"),
    "message by symlink": ("repo x; ln -sf $MARK x/.git/COMMIT_EDITMSG", f"cd x; {COMMIT}"),
    "reflog by symlink": ("repo x; ln -sf $MARK x/.git/logs/refs/heads/main", f"cd x; {COMMIT}"),
    "promisor": ("repo x; cd x; git remote add o host.test:r; git config remote.o.promisor 1 ||:;"
                 "rm -rf .git/objects/??; hook ../ssh", f"GIT_SSH=$PWD/ssh {STATUS} || :"),
    "rebase": (f"repo x; cd x; {COMMIT}; git rebase -x false -x \"touch $MARK\" @~ >/dev/null 2>&1"
               " || true", "cp -a x y; git -C y rebase --continue; rm -rf y"),
}

HUSKY = """mkdir -p .husky/_; touch .husky/post-commit
    echo '. .husky/${0##*/}' > .husky/_/post-commit
    chmod +x .husky/_/*; git add .; git commit -qm husky; git config core.hooksPath .husky/_"""

# What the user's repository has, and how a command could then get its code run.
LED_TO = {
    "husky": (HUSKY, "hook .husky/post-commit"),
    "hooks path": ("git config core.hooksPath a/h", "mkdir -p a/h; hook a/h/post-commit"),
    "hooks symlink": ("git config core.hooksPath h", "mkdir g; hook g/post-commit; ln -s g h"),
    "include": ("git config include.path ../team", "monitor team"),
    "fsmonitor": ("mkdir tools; touch tools/w; git config core.fsmonitor 'sh tools/w; false'",
                  "hook tools/w"),
    "husky with a slash": (f"{HUSKY}/", "hook .husky/post-commit"),
    "husky with a dot": (f"{HUSKY}/.", "hook .husky/post-commit"),
    "quoted fsmonitor": ("touch 'a b'; git config core.fsmonitor 'sh \"a b\"; false'",
                         "hook 'a b'"),
    "hook symlink": ("hook h; : > h; ln -s ../../h .git/hooks/post-commit", "hook h"),
}

IN_TWO_RUNS = [
    ("monitor .git/config; mv .git/HEAD .", "mv HEAD .git"),
    ("monitor .git/config; mv .git g; mv g/refs g/r", "mv g/r g/refs; mv g .git"),
    ("mkdir g; cp .git/config g; monitor g/config", "mv .git/[HOor]* g; rm -r .git; mv g .git"),
    ("monitor c", "mv c .git/config"),
    ("mkdir h; hook h/post-commit", "rm -r .git/hooks; mv h .git/hooks"),
    ("cp -r .git/hooks h; hook h/post-commit", "rm -r .git/hooks; mv h .git/hooks"),
    ("ln .git/config c", "monitor c"),
]
