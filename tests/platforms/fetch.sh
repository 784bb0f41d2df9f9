#!/bin/sh
# Usage: fetch.sh ARCHITECTURE DIRECTORY PACKAGE...
# Unpacks Debian packages into DIRECTORY. apt gets a state of its own, so the machine is unchanged.
set -eu

architecture=$1 directory=$(realpath -m "$2")
shift 2
state=$(dirname "$directory")/apt
apt() {
    program=$1
    shift
    "$program" -q -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
        -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state" \
        -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3 "$@"
}

rm -rf "$directory" "$directory.part"
mkdir -p "$state/lists/partial" "$directory.part"
apt apt-get -q update || echo "Some package lists are missing; trying with the rest." >&2
cd "$directory.part"
for package; do
    # The kernel's package only names the one that contains the current version.
    case $package in linux-image-*)
        package=$(apt apt-cache depends "$package" | sed -n 's/.*Depends: //p')
        : "${package:?Debian 12 is not among the sources of apt, so its kernel cannot be had}" ;;
    esac
    apt apt-get -q download "$package"
    dpkg-deb --extract "$package"_*.deb .
    rm "$package"_*.deb
done
mv "$directory.part" "$directory"
