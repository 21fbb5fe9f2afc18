#!/bin/bash
# Prints a directory with this checkout's RPMs, and Debian's rpm, unpacked under usr/, to install them with.
# They are built against the glibc and the kernel headers of Enterprise Linux 9, and the host's other libraries.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/../../../.."
# shellcheck source=tests/guest/machine/cache.sh
source tests/guest/machine/cache.sh
# shellcheck source=tests/guest/machine/unpack.sh
source tests/guest/machine/unpack.sh
# shellcheck source=tests/guest/machine/rebuild.sh
source tests/guest/machine/rebuild.sh
work=$PWD/build/rpm
root=$(tests/guest/machine/root.sh)
mapfile -t libraries < <(sed -n 's/^ \(lib.*-dev\),$/\1/p' debian/control)

# Only the libraries' own files are added, so that a header which EL9 lacks is not found on the host instead.
fetch_sysroot() {
    micromamba create --yes --no-rc --override-channels --channel conda-forge --prefix "$PWD/prefix" \
        sysroot_linux-64=2.34 kernel-headers_linux-64=5.14
    mv prefix/x86_64-conda-linux-gnu/sysroot/* .
    rm -r prefix
    dpkg --listfiles "${libraries[@]}" | grep '^/usr/include/.*\.h$' | xargs cp --parents --no-clobber -t .
    dpkg --listfiles "${libraries[@]}" | grep '\.so$' | xargs ln --symbolic -t usr/lib64
}

fetch_rpm() {
    unpack_for_guest "$root" rpm
    rm -rf etc usr/share
}

build() {
    local name
    name=$(rpmspec --query --srpm --queryformat '%{name}-%{version}' "$spec")
    git --git-dir="$work/source.git" archive --prefix="$name/" --output="$name.tar.gz" HEAD
    # -B and -L put EL9's start files and libc before the host's. The host's libraries may need a later glibc.
    export LDFLAGS="--sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -Wl,--allow-shlib-undefined"
    LDFLAGS+=" -Wl,-rpath-link,$sysroot/lib64:/usr/lib/x86_64-linux-gnu"
    export CFLAGS="--sysroot=$sysroot -Werror=implicit-function-declaration"
    export CCC_OVERRIDE_OPTIONS="#+--sysroot=$sysroot" # for the clang that builds the gate
    # Debian's rpm knows of no installed package.
    rpmbuild -tb --nodeps --define "_topdir $PWD" --define "_dbpath $PWD/database" --define "_rpmdir $PWD/volume" \
        --define '_build_name_fmt %%{name}.rpm' --define '_binary_payload w1.gzdio' --define '_libdir /usr/lib64' \
        --define 'debug_package %{nil}' "$name.tar.gz"
    cp -a "$rpm/usr" volume
}

if ! command -v micromamba >/dev/null; then
    echo "EL9's glibc cannot be fetched: install micromamba, which gets it from conda-forge" >&2
    exit 69
fi
umask 022
spec=$PWD/rpm/gpuvalet.spec
sysroot=$(cached el9 "$(declare -f fetch_sysroot) $(dpkg-query --show "${libraries[@]}")" fetch_sysroot \
    "Fetching EL9's glibc and kernel headers")
rpm=$(cached rpm "$root $(declare -f fetch_rpm unpack_for_guest)" fetch_rpm "Fetching rpm")
rebuilt "$work" "$sysroot $rpm $(<tests/guest/machine/volumes/rpm.sh)" build "Building the RPMs"
