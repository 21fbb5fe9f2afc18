#!/bin/bash
# Prints a directory with the Slurm of Debian sid, whatever its version, for use beside the `slurm` volume's MUNGE.
# It needs sid's glibc, so its programs are told to load that from the volume, and the rest of the guest never sees it.
# A wrapper that runs ld.so would not do, because slurmd runs /proc/self/exe.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"
# shellcheck source=tests/guest/machine/debian.sh
source "$(dirname "$0")/../debian.sh"

libraries=usr/lib/x86_64-linux-gnu
in_guest=/mnt/slurm-newest/$libraries

fill() {
    local package program
    download patchelf
    dpkg -x patchelf_*.deb tools
    use_suites sid
    apt-get -qq install --download-only --no-install-recommends slurmctld slurmd slurm-client
    for package in apt/archives/slurm*.deb; do
        dpkg -x "$package" .
    done
    for package in apt/archives/*.deb; do
        dpkg -x "$package" all
    done
    cp -a "all/$libraries"/*.so.* "$libraries"
    # Unlike a RUNPATH, a program's RPATH also serves its libraries and plugins, unless they have a path of their own.
    for program in usr/bin/* usr/sbin/*; do
        [[ $(head -c 4 "$program") == $'\x7fELF' ]] || continue
        tools/usr/bin/patchelf --set-interpreter "$in_guest/ld-linux-x86-64.so.2" "$program"
        tools/usr/bin/patchelf --force-rpath --set-rpath "$in_guest/slurm-wlm:$in_guest" "$program"
    done
    tools/usr/bin/patchelf --remove-rpath "$libraries"/slurm-wlm/*.so
    rm -rf all apt tools etc var usr/share ./*.deb
    chmod -R a+rX .
}

cached slurm-newest "$(<"$0")" fill "Fetching the newest Slurm"
