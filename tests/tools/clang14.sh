#!/bin/bash
# Prints a directory with Debian 12's clang-format and clang-tidy, for a host that has no package of them.
set -euo pipefail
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
    rm -rf apt ./*.deb
    cat >clang-format <<'END'
#!/bin/sh
lib=$(dirname "$0")/usr/lib
LD_LIBRARY_PATH=$lib/x86_64-linux-gnu exec "$lib/llvm-14/bin/${0##*/}" "$@"
END
    chmod +x clang-format
    ln -s clang-format clang-tidy
}

cached clang14 "$(<"$0")" fill "Fetching clang-format and clang-tidy 14"
