#!/bin/bash
# Prints a directory with Debian's libvirt and QEMU, unpacked with what the guest lacks for them.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"

packages=(libvirt-daemon-system libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86)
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
    # Each boot copies the directory. libvirtd would ask each emulator what it can do, and load each driver.
    rm -rf archives status tree ./*.bin usr/share/{bash-completion,doc,locale,man} usr/bin/qemu-system-i386
    find usr/lib -name 'libvirt_driver_*.so' ! -name '*_qemu.so' -delete
    chmod -R a+rX .
}

cached libvirt "$root $(<"$0")" fill "Fetching libvirt and QEMU"
