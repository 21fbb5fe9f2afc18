#!/bin/bash
# Prints a directory with Debian's Podman, Docker, containerd and LXC, unpacked with what the guest lacks for them.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"
# shellcheck source=tests/guest/machine/unpack.sh
source "$(dirname "$0")/../unpack.sh"

packages=(podman crun catatonit uidmap dbus-user-session docker.io containerd runc apparmor busybox-static lxc)
root=$("$(dirname "$0")/../root.sh")

fill() {
    unpack_for_guest "$root" "${packages[@]}"
    # Each boot copies the directory.
    rm -f usr/bin/{containerd-shim,containerd-shim-runc-v1,dirmngr*,dnet,gpg*} usr/sbin/ovrouter
    chmod -R a+rX .
}

cached containers "$root $(<"$0") $(declare -f unpack_for_guest)" fill "Fetching Podman, Docker, containerd and LXC"
