#!/bin/bash
# Prints a directory with Debian's Slurm and MUNGE, unpacked and unchanged. tests/support/guest/cluster.py sets them up.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"

# With those of their libraries that the guest lacks.
packages=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15)

fill() {
    apt-get download "${packages[@]}" >log 2>&1 || {
        echo "Slurm cannot be fetched: $(tail -n 3 log)"
        exit 69
    }
    for package in *.deb; do
        dpkg -x "$package" .
    done
    # /lib is a link in the guest.
    [[ ! -d lib ]] || mv lib/systemd usr/lib
    rm -rf lib usr/share log ./*.deb
    chmod a+rX .
}

cached slurm "$(cat "$0" /etc/os-release)" fill "Fetching Slurm"
