#!/bin/bash
# Prints a directory with what a Kubernetes node runs: conda-forge's kubelet, Debian's runc and BusyBox, and Debian 13's
# containerd, as Debian 12's knows no CDI. tests/support/guest/node.py sets them up.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../cache.sh"
# shellcheck source=tests/guest/machine/debian.sh
source "$(dirname "$0")/../debian.sh"

kubernetes=$("$(dirname "$0")/../../../support/kubernetes/programs.sh")

fill() {
    local package
    download runc busybox-static
    use_suites trixie
    download containerd
    for package in *.deb; do
        dpkg -x "$package" tree
    done
    mkdir bin
    find tree -type f -regextype egrep -regex '.*bin/(busybox|containerd|containerd-shim-runc-v2|ctr|runc)' \
        -exec mv --target-directory=bin {} +
    cp "$kubernetes/kubelet" bin
    rm -rf apt tree ./*.deb
    chmod -R a+rX .
}

cached kubernetes-node "$kubernetes $host_release $(<"$0")" fill "Fetching containerd and runc"
