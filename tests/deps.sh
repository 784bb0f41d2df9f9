#!/bin/sh
# Installs those of the Debian packages named as arguments that are missing.
set -eu

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Install this system's equivalents of:"
    printf '    %s\n' "$@"
    exit
fi

installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null |
    sed -n 's/^installed //p')
for package; do
    shift
    echo "$installed" | grep -qxF "$package" || set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

as_root() {
    [ "$(id -u)" -eq 0 ] || set -- sudo "$@"
    "$@" </dev/null
}

# The variables ask no questions, and keep every init system from starting or restarting a service.
apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1 NEEDRESTART_SUSPEND=1 \
        apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

enabled_units() {
    find /etc/systemd/system -path '*.wants/*' -printf '%f\n' 2>/dev/null | sort -u
}

echo "Installing $*"
enabled_before=$(enabled_units)
apt_get update || echo "Some package lists are out of date; trying with those." >&2
apt_get install --no-install-recommends "$@" >/dev/null

# The tests run sshd and nginx themselves, so the next boot must not start them either.
if command -v systemctl >/dev/null; then
    for unit in $(enabled_units | grep -vxF "$enabled_before"); do
        as_root systemctl --quiet disable "$unit"
    done
fi
