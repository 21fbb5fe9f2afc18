#!/bin/bash
# Prints a directory with this checkout's Debian packages in new/, and those of the last release in old/.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/../../../.."
# shellcheck source=tests/guest/machine/cache.sh
source tests/guest/machine/cache.sh
# shellcheck source=tests/guest/machine/rebuild.sh
source tests/guest/machine/rebuild.sh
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

fill() {
    local package
    mkdir volume/{new,old}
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
}

umask 022
old=
if git cat-file -e $last_release 2>/dev/null; then
    old=$(cached last-release "$last_release $(</etc/os-release)" build_last_release "Building the last release")
else
    echo "This clone lacks the last release, so the upgrade starts from this checkout's packages under an earlier" \
        "version. \`git fetch --unshallow\` gets it." >&2
fi

rebuilt "$work" "$old $(<tests/guest/machine/volumes/packages.sh)" fill "Building the Debian packages"
