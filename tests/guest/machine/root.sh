#!/bin/bash
# Prints a directory with the guest's root file system (root.img): Debian 12, from the host's own apt sources.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/cache.sh"

packages=(systemd systemd-sysv udev dbus libpam-systemd kmod python3 sudo openssh-server openssh-client tmux procps
    util-linux pciutils acl strace less
    libbpf1 libdrm2 libdrm-amdgpu1 libevent-core-2.1-7 libevent-2.1-7 libprotobuf-c1 libinih1 libjson-c5 libseccomp2
    libcmocka0 libnuma1 libelf1 libmpack0 python3-protobuf)

# shellcheck disable=SC2016 # the guest's shell expands it
accounts='for n in 1 2 3; do useradd --create-home --shell /bin/bash --uid "100$n" --password "*" "tenant$n"; done'

debian_sources() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Created-By: Packages' |
        grep -v backports | sort -u
}

fill() {
    apt-config dump | grep -i '^Acquire::.*proxy' >apt.conf || true
    debian_sources | mmdebstrap --variant=essential --include="${packages[*]}" --aptopt="$PWD/apt.conf" \
        --aptopt='Acquire::Languages "none"' --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/doc/*' \
        --customize-hook="chroot \"\$1\" sh -c '$accounts'" \
        bookworm - - >root.tar
    fakeroot sh -ec 'mkdir tree
        tar -xpf root.tar --numeric-owner -C tree
        mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d tree root.img 2G'
    rm -rf tree root.tar apt.conf
}

cached root "$(<"$0")" fill "Building the guest's root file system"
