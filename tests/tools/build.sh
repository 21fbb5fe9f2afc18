#!/bin/bash
# Brings one directory under build/ up to date, and is silent if it is so already.
#   default    what a user builds, with the test programs; the guest runs it
#   sanitize   with ASan and UBSan, and warnings as errors; the native tests run it
#   thread     the threaded code and its tests, with ThreadSanitizer
#   fuzz       the fuzz targets, with clang's libFuzzer, ASan and UBSan
#   emulator   the emulated GPUs, with the driver's headers
set -euo pipefail
cd "$(dirname "$0")/../.."
flavour=$1
directory=build/$flavour
log=build/$flavour.log
targets=()

quietly() {
    "$@" >"$log" 2>&1 || {
        cat "$log"
        exit 1
    }
}

with_meson() {
    [[ -e $directory/build.ninja ]] || quietly meson setup "$directory" -Dtests=true "$@"
    if [[ -t 1 ]]; then
        ninja -C "$directory" "${targets[@]}"
    else
        quietly ninja -C "$directory" "${targets[@]}"
        grep -A4 'warning:' "$log" || true
    fi
}

mkdir -p build
exec 9>"build/$flavour.lock"
flock 9
case $flavour in
default) with_meson ;;
sanitize) with_meson -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Dwerror=true ;;
thread)
    targets=(threaded)
    with_meson -Db_sanitize=thread -Db_lundef=false -Doptimization=1
    ;;
fuzz)
    targets=(fuzzers)
    coverage='-fprofile-instr-generate -fcoverage-mapping'
    CC=clang LLVM_PROFILE_FILE=/dev/null with_meson -Db_sanitize=address,undefined -Db_lundef=false \
        -Doptimization=1 -Ddebug=false \
        -Dc_args="-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only $coverage" \
        -Dc_link_args="$coverage"
    ;;
emulator)
    targets=(tests/emulator/emulator)
    headers=$(tests/guest/machine/headers.sh)
    [[ -e $directory/build.ninja ]] && ! grep -qF "$headers" "$directory/build.ninja" && rm -r "$directory"
    with_meson -Ddriver_headers="$headers" -Dwerror=true -Db_lto=true -Doptimization=3
    ;;
esac
