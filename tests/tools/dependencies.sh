#!/bin/bash
# Installs the Debian packages that one job (build, guest, test, all-tests or lint) needs and that are missing.
set -euo pipefail

build=(gcc libc6-dev make python3 meson ninja-build pkgconf clang systemd udev libbpf-dev libdrm-dev libsystemd-dev
    libevent-dev libprotobuf-c-dev protobuf-c-compiler libinih-dev libjson-c-dev libcmocka-dev libseccomp-dev
    clang-22 lld-22 libelf-dev libmpack-dev libpam0g-dev libcurl4-openssl-dev libnghttp2-dev libyaml-dev
    libexpat1-dev)
guest=(debian-archive-keyring mmdebstrap fakeroot fakechroot e2fsprogs busybox-static cpio kmod xz-utils zstd
    clang-tools-22 time protobuf-compiler python3-protobuf openssl)
test=(git g++ zsh libclang-rt-dev llvm libjemalloc2 python3-grpcio python3-yaml)
slow_tests=(build-essential debhelper lintian rpm)
lint=(git shellcheck pyflakes3 xz-utils)

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
case $release in
bookworm) lint+=(clang-format clang-tidy) ;;
trixie) build+=(systemd-dev) ;;
esac

case $1 in
build) wanted=("${build[@]}") ;;
guest) wanted=("${build[@]}" "${guest[@]}") ;;
test) wanted=("${build[@]}" "${guest[@]}" "${test[@]}") ;;
all-tests) wanted=("${build[@]}" "${guest[@]}" "${test[@]}" "${slow_tests[@]}") ;;
lint) wanted=("${build[@]}" "${lint[@]}") ;;
esac

list() {
    echo "$*" | fold -s -w 76 | sed 's/^/    /'
}

if [[ $release != bookworm && $release != trixie ]]; then
    {
        echo "This is not Debian 12 or 13, so nothing is installed for you. You need the equivalents of:"
        list "${wanted[@]}"
    } >&2
    [[ $1 == build ]] && command -v meson >/dev/null && exit
    echo "The guest and its kernel come from Debian's apt sources: use a Debian container for those." >&2
    exit 69
fi

installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | awk '$1 == "installed" { print $2 }')
mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | grep -vxFf <(echo "$installed"))
# Container images come without apt's lists, and the guest is built from them.
have_lists() {
    compgen -G '/var/lib/apt/lists/*_Packages*' >/dev/null
}
if ((${#missing[@]} == 0)) && { [[ $1 == build ]] || have_lists; }; then
    exit
fi

exec >&2
as_root=()
if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
fi
if ((${#missing[@]})); then
    echo "Installing these Debian packages (once; the log is build/apt.log):"
    list "${missing[@]}"
fi
if ! "${as_root[@]}" true; then
    echo "That needs root, and sudo did not give it. As root, run:"
    echo "    apt-get update && apt-get install --no-install-recommends ${missing[*]}"
    exit 77
fi
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
log=$(dirname "$0")/../../build/apt.log
mkdir -p "${log%/*}"
"${apt[@]}" update </dev/null &>"$log" || echo "Some of apt's sources did not answer; going on with the others."
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" </dev/null &>>"$log" || {
    tail -n 30 "$log"
    exit 69
}
