#!/bin/sh
# fetch.sh VERSION DIRECTORY: puts that srt and Node 22 in the directory, with `srt` to start them.
set -eu

version=$1
rm -rf "$2"
mkdir -p "$2"
directory=$(cd "$2" && pwd)

case $(node --version 2>/dev/null) in
v22.*)
    mkdir -p "$directory/node/bin"
    ln -s "$(node --print process.execPath)" "$directory/node/bin/node"
    ;;
*)
    if ! command -v micromamba >/dev/null; then
        echo "srt needs Node 22: put it on PATH, or micromamba to fetch it." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$directory/node" \
        --override-channels --channel conda-forge nodejs=22
    ;;
esac

PATH=$directory/node/bin:$PATH npm install --silent --no-audit --no-fund --ignore-scripts \
    --prefix "$directory" "@anthropic-ai/sandbox-runtime@$version"

cat >"$directory/srt" <<'END'
#!/bin/sh
exec "${0%/*}/node/bin/node" "${0%/*}/node_modules/.bin/srt" "$@"
END
chmod +x "$directory/srt"
