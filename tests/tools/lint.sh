#!/bin/bash
# ./dev lint [CHECK]... [PATH]...: runs every check, or those named, on every file, or on those under the paths.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit

checks=()
paths=()
for argument; do
    if [[ $argument =~ ^(format|layers|shell|python|tidy)$ ]]; then
        checks+=("$argument")
    elif [[ -e $argument ]]; then
        paths+=("$argument")
    else
        echo "dev: '$argument' is neither a path nor one of format, layers, shell, python and tidy." >&2
        exit 64
    fi
done
((${#checks[@]})) || checks=(format layers shell python tidy)
((${#paths[@]})) || paths=(.)

# Each version formats and warns differently, so every host uses Debian 12's.
if ! grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    PATH=$(tests/tools/clang14.sh):$PATH || exit
fi

files() {
    find "${paths[@]}" \( -path ./build -o -name .git -o -name 'obj-*' \) -prune -o -type f \( "$@" \) -print0
}

check() {
    case $1 in
    format) files -name '*.[ch]' | xargs -0r clang-format --dry-run --Werror ;;
    layers) tests/tools/build.sh default && python3 -m tests.tools.layers ;;
    shell)
        files -true | xargs -0r awk 'FNR == 1 && /^#(!.*[\/ ](ba)?sh$| shellcheck)/ { print FILENAME } { nextfile }' |
            xargs -r shellcheck --external-sources
        ;;
    python) files -name '*.py' | xargs -0r pyflakes3 ;;
    tidy)
        tests/tools/build.sh default && tests/tools/build.sh emulator &&
            files -name '*.c' | xargs -0r python3 -m tests.tools.tidy
        ;;
    esac
}

failed=()
for name in "${checks[@]}"; do
    echo "lint: $name"
    check "$name" || failed+=("$name")
done
if ((${#failed[@]})); then
    echo "lint failed: ${failed[*]}"
    exit 1
fi
echo "lint passed"
