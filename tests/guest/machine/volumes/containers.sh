#!/bin/bash
# Prints a directory with Debian's Podman, Docker, containerd and LXC, unpacked with what the guest lacks for them.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"

packages=(podman crun catatonit uidmap dbus-user-session docker.io containerd runc apparmor busybox-static lxc)
root=$("$(dirname "$0")/../root.sh")

fill() {
    mkdir -p archives/partial
    debugfs -R 'cat /var/lib/dpkg/status' "$root/root.img" >status 2>/dev/null
    apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true -o Dir::State::status="$PWD/status" \
        -o Dir::Cache="$PWD" -o Dir::Cache::archives="$PWD/archives" \
        install --download-only --no-install-recommends "${packages[@]}"
    # The guest's /bin, /lib and /sbin are links into /usr.
    mkdir -p tree/usr/{bin,lib,sbin}
    ln -s usr/{bin,lib,sbin} tree
    for package in archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -xp --no-same-owner --keep-directory-symlink -C tree
    done
    mv tree/{etc,usr} .
    # Each boot copies the directory.
    rm -rf archives status tree ./*.bin usr/share/{bash-completion,doc,locale,man,zsh} \
        usr/bin/{containerd-shim,containerd-shim-runc-v1,dirmngr*,dnet,gpg*} usr/sbin/ovrouter
    chmod -R a+rX .
}

cached containers "$root $(<"$0")" fill "Fetching Podman, Docker, containerd and LXC"
