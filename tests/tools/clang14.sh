#!/bin/bash
# Prints a directory with Debian 12's clang-format and clang-tidy, for a host that has no package of them.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../guest/machine/cache.sh"
# shellcheck source=tests/guest/machine/debian.sh
source "$(dirname "$0")/../guest/machine/debian.sh"

fill() {
    local package
    use_suites bookworm
    download clang-format-14 clang-tidy-14 libclang-common-14-dev libclang-cpp14 libllvm14
    for package in ./*.deb; do
        dpkg -x "$package" .
    done
    # The programs look for their libraries here.
    ln -sf ../../x86_64-linux-gnu/libLLVM-14.so.1 usr/lib/llvm-14/lib
    rm -rf apt ./*.deb
}

directory=$(cached clang14 "$(<"$0")" fill "Fetching clang-format and clang-tidy 14")
echo "$directory/usr/lib/llvm-14/bin"
