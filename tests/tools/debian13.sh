#!/bin/bash
# debian13.sh COMMAND...: runs the command in a copy of this checkout, in a Debian 13 root that began with only apt.
# The root is build/debian13, and keeps what is installed and built in it until it is deleted.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/guest/machine/cache.sh
source tests/guest/machine/cache.sh
# shellcheck source=tests/guest/machine/debian.sh
source tests/guest/machine/debian.sh
root=$PWD/build/debian13

if ((EUID != 0)); then
    echo "dev: entering a Debian 13 root needs root. Run this with sudo." >&2
    exit 77
fi

mkdir -p build "$cache_root"
exec 9>build/debian13.lock
flock 9
if [[ ! -d $root ]]; then
    echo "Making a Debian 13 root (once; the log is build/debian13.log)" >&2
    rm -rf "$root.partial"
    debian_sources trixie | mmdebstrap --variant=apt --aptopt="$(proxy_settings) Acquire::Languages \"none\";" \
        --dpkgopt=force-unsafe-io trixie "$root.partial" - &>build/debian13.log || {
        tail -n 30 build/debian13.log >&2
        exit 69
    }
    # No package may start a service from here.
    install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$root.partial/usr/sbin/policy-rc.d"
    # It is on the host's network, so it trusts the authorities that the host's admin has added.
    [[ ! -d /usr/local/share/ca-certificates ]] || cp -rL /usr/local/share/ca-certificates "$root.partial/usr/local/share"
    mv "$root.partial" "$root"
fi

# git writes only the files that have changed, so only those are built again. The upgrade's test needs the history.
mkdir -p "$root"/{src,root/.cache/gpuvalet}
rm -rf "$root.git"
tests/tools/snapshot.sh "$root.git"
git -C "$root/src" init --quiet
git -C "$root/src" fetch --quiet --update-shallow "$PWD" +HEAD:refs/history
git -C "$root/src" fetch --quiet "$root.git" HEAD
git -C "$root/src" reset --quiet --hard FETCH_HEAD
! command -v micromamba >/dev/null || cp "$(command -v micromamba)" "$root/usr/bin"
[[ ! -e /dev/kvm ]] || cp -a /dev/kvm "$root/dev"
cp /etc/resolv.conf /etc/hosts "$root/etc"

# shellcheck disable=SC2016 # the inner shell expands it
exec unshare --mount sh -ec 'root=$1 cache=$2
    shift 2
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount -t sysfs -o ro sysfs "$root/sys"
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
    mount --bind "$cache" "$root/root/.cache/gpuvalet"
    exec chroot "$root" env --chdir=/src -u XDG_CACHE_HOME HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin "$@"' \
    - "$root" "$cache_root" "$@"
