#!/bin/sh
# fetch.sh VERSION FOLDER: puts that srt and Node 22 in the folder, with `srt` to start them.
set -eu

version=$1
rm -rf "$2"
mkdir -p "$2"
folder=$(cd "$2" && pwd)

case $(node --version 2>/dev/null) in
v22.*)
    mkdir -p "$folder/node/bin"
    ln -s "$(node --print process.execPath)" "$folder/node/bin/node"
    ;;
*)
    if ! command -v micromamba >/dev/null; then
        echo "srt needs Node 22: put it on PATH, or micromamba to fetch it." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$folder/node" \
        --override-channels --channel conda-forge nodejs=22
    ;;
esac

PATH=$folder/node/bin:$PATH npm install --silent --no-audit --no-fund --ignore-scripts \
    --prefix "$folder" "@anthropic-ai/sandbox-runtime@$version"

cat >"$folder/srt" <<'END'
#!/bin/sh
exec "${0%/*}/node/bin/node" "${0%/*}/node_modules/.bin/srt" "$@"
END
chmod +x "$folder/srt"
