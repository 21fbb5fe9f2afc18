#!/bin/bash
# Prints a directory with Debian's libvirt and QEMU, unpacked with what the guest lacks for them.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"
# shellcheck source=tests/guest/machine/unpack.sh
source "$(dirname "$0")/../unpack.sh"

packages=(libvirt-daemon-system libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86)
root=$("$(dirname "$0")/../root.sh")

fill() {
    unpack_for_guest "$root" "${packages[@]}"
    # Each boot copies the directory. libvirtd would ask each emulator what it can do, and load each driver.
    rm -f usr/bin/qemu-system-i386
    find usr/lib -name 'libvirt_driver_*.so' ! -name '*_qemu.so' -delete
    chmod -R a+rX .
}

cached libvirt "$root $(<"$0") $(declare -f unpack_for_guest)" fill "Fetching libvirt and QEMU"
