#!/bin/sh
# Shows the nsbox named by $1 at work in a scratch directory. Nothing reaches the network.
set -eu

nsbox=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project" "$scratch/secrets"
echo "the key" >"$scratch/secrets/key"
cd "$scratch/project"
cat >../policy.ini <<'END'
[filesystem]
allow_write = .
deny_read   = ../secrets

[network]
allowed_domains = github.com
END

if ! "$nsbox" true; then
    [ "$(id -u)" -eq 0 ] || echo "Root may not need this fix, so you can also try: sudo make demo" >&2
    exit 1
fi

# show TITLE SHELL-TEXT EXPECTED: fails unless the command's output contains the expected words.
show() {
    printf "\n# %s\n\$ nsbox --conf ../policy.ini -c '%s'\n" "$1" "$2"
    output=$(LC_ALL=C "$nsbox" --conf ../policy.ini -c "$2" 2>&1) || true
    echo "$output"
    echo "$output" | grep -q "$3" || { echo "Expected \"$3\"; try $nsbox --doctor" >&2; exit 1; }
}

echo '$ cat ../policy.ini'
cat ../policy.ini
show "An allowed write" 'echo hello > notes.txt && cat notes.txt' '^hello$'
show "A refused write" 'echo hello > ../elsewhere.txt' 'Read-only file system'
show "A hidden secret" 'cat ../secrets/key' 'No such file\|Permission denied'
show "A refused host" 'curl -sS http://example.org/' 'not on the allow list'
