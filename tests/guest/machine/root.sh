#!/bin/bash
# Prints a directory with the guest's root file system (root.img), from the host's own apt sources.
# It is the host's release of Debian, because it runs programs that the host has built.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/cache.sh"
# shellcheck source=tests/guest/machine/debian.sh
source "$(dirname "$0")/debian.sh"

packages=(systemd systemd-sysv udev dbus libpam-systemd kmod python3 sudo openssh-server openssh-client tmux procps
    util-linux pciutils acl strace less
    libbpf1 libdrm2 libdrm-amdgpu1 libevent-core-2.1-7 libevent-2.1-7 libprotobuf-c1 libinih1 libjson-c5 libseccomp2
    libcmocka0 libnuma1 libelf1 libmpack0 libcurl4 libnghttp2-14 libyaml-0-2 python3-protobuf python3-yaml)

# shellcheck disable=SC2016 # the guest's shell expands it
accounts='for n in 1 2 3; do useradd --create-home --shell /bin/bash --uid "100$n" --password "*" "tenant$n"; done'

fill() {
    proxy_settings >apt.conf
    debian_sources "$host_release" | mmdebstrap --variant=essential --include="${packages[*]}" \
        --aptopt="$PWD/apt.conf" --aptopt='Acquire::Languages "none"' --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/doc/*' \
        --customize-hook="chroot \"\$1\" sh -c '$accounts'" \
        "$host_release" - - >root.tar
    fakeroot sh -ec 'mkdir tree
        tar -xpf root.tar --numeric-owner -C tree
        mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d tree root.img 2G'
    rm -rf tree root.tar apt.conf
}

cached root "$host_release $(<"$0")" fill "Building the guest's root file system"
