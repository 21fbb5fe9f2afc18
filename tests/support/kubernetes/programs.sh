#!/bin/bash
# Prints a directory with conda-forge's Kubernetes and etcd, unchanged.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../../guest/machine/cache.sh"

version=1.34.3

unavailable() {
    echo "Kubernetes $version cannot be fetched: $*" >&2
    exit 69
}

fill() {
    command -v micromamba >/dev/null || unavailable "install micromamba, which gets it from conda-forge"
    micromamba create --yes --quiet --no-rc --override-channels --channel conda-forge --prefix "$PWD/prefix" \
        "kubernetes-server=$version" "kubernetes-client=$version" etcd >log 2>&1 ||
        unavailable "micromamba: $(tail -n 3 log)"
    cp --dereference prefix/bin/{etcd,kube-apiserver,kube-controller-manager,kube-scheduler,kubectl,kubelet} .
    rm -rf prefix log
    chmod -R a+rX .
}

cached kubernetes "$(<"$0")" fill "Fetching Kubernetes $version and etcd"
