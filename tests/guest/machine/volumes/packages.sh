#!/bin/bash
# Prints a directory with this checkout's Debian packages in new/, and those of the last release in old/.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/../../../.."
# shellcheck source=tests/guest/machine/cache.sh
source tests/guest/machine/cache.sh
top=$PWD
work=$top/build/packages
last_release=90acafba9b4a5d8e22425292166df5a3a6cece59

# build DEB_BUILD_OPTIONS [ARGUMENT]...: makes packages of ./gpuvalet.
build() {
    (cd gpuvalet && DEB_BUILD_OPTIONS="$1 nocheck noautodbgsym parallel=$(nproc)" DPKG_DEB_COMPRESSOR_LEVEL=1 \
        dpkg-buildpackage --no-sign --build=binary "${@:2}")
}

# It asks for clang-19 by name, and builds with any later one.
build_last_release() {
    git -C "$top" archive --prefix=gpuvalet/ $last_release | tar --extract
    build noopt --no-check-builddeps
    rm -r gpuvalet
}

backdate() {
    local version
    version=$(dpkg-deb --field "$1" Version)
    dpkg-deb --raw-extract "$1" unpacked
    sed -i "s/^Version: .*/&~old/; s/(\([>=]*\) $version)/(\1 $version~old)/" unpacked/DEBIAN/control
    dpkg-deb --root-owner-group -Znone --build unpacked volume/old
    rm -r unpacked
}

umask 022
old=
if git cat-file -e $last_release 2>/dev/null; then
    old=$(cached last-release "$last_release $(</etc/os-release)" build_last_release "Building the last release")
else
    echo "This clone lacks the last release, so the upgrade starts from this checkout's packages under an earlier" \
        "version. \`git fetch --unshallow\` gets it." >&2
fi

mkdir -p "$work"
exec 9>"$work/lock"
flock 9
rm -rf "$work/source.git"
tests/tools/snapshot.sh "$work/source.git"
# Tests are not in the packages, so a change to one rebuilds nothing.
recipe=$(git --git-dir="$work/source.git" ls-tree HEAD | grep -v $'\ttests$' && echo "$old" &&
    cat tests/guest/machine/volumes/packages.sh)
if [[ ! -e $work/output/recipe || $(<"$work/output/recipe") != "$recipe" ]]; then
    echo "Building the Debian packages" >&2
    rm -rf "$work/output"
    mkdir -p "$work"/output/volume/{new,old}
    cd "$work/output"
    exec 8>&1
    trap 'tail -n 40 log >&8' EXIT
    {
        git clone --quiet "file://$work/source.git" gpuvalet
        build ""
        cp ./*.deb volume/new
        if [[ -n $old ]]; then
            cp "$old"/*.deb volume/old
        else
            for package in ./*.deb; do
                backdate "$package"
            done
        fi
    } >log 2>&1
    trap - EXIT
    echo "$recipe" >recipe
fi
echo "$work/output/volume"
