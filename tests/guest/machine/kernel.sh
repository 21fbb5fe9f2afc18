#!/bin/bash
# kernel.sh 6.12|newest|6.1|6.12.88 prints a directory with that Debian kernel: vmlinux, the modules that mount a disk
# (early/), and a disk with all that the guest loads (modules.img).
# Nothing is installed on the host.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/cache.sh"
# shellcheck source=tests/guest/machine/debian.sh
source "$(dirname "$0")/debian.sh"
kernel=$1 # the newest is that of Debian 13's backports

# With what they depend on.
early=(virtio_pci virtio_blk virtio_console crc32c_generic ext4)
late=(autofs4 overlay fuse amdgpu pci-stub virtio_net vfio-pci vfio_iommu_type1)

# The package that a metapackage's highest version stands for, among those that begin as $2 says.
# apt lists that version first.
image_of() {
    apt-cache show "$1" | sed -n "s/^Depends:.*\(linux-image-${2-}[^ ]*\).*/\1/p" | sed -n 1p
}

download_kernel() {
    local image
    case $kernel in
    6.12)
        if [[ $host_release == bookworm ]]; then
            image=$(image_of linux-image-6.12-amd64)
        else
            image=$(image_of linux-image-amd64 '6\.12\.')
        fi
        ;;
    6.1)
        [[ $host_release == bookworm ]] || use_suites bookworm
        image=$(image_of linux-image-amd64 '6\.1\.')
        ;;
    6.12.88)
        use_suites bookworm-backports
        image=linux-image-6.12.88+deb12-amd64
        ;;
    newest)
        use_suites trixie-backports
        image=$(image_of linux-image-amd64)
        ;;
    esac
    release=${image#linux-image-}
    if [[ $kernel == newest ]]; then
        download "linux-"{base,binary,modules}"-$release"
    else
        download "$image"
    fi
}

# The offsets are those of the x86 boot protocol. The payload's last four bytes are its size.
unpack_vmlinux() {
    local sectors offset length
    read -r sectors < <(od -An -tu1 -j $((0x1f1)) -N1 "$1")
    read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$1")
    dd if="$1" bs=1M iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4)) \
        status=none | zstd -dc >vmlinux
}

keep_module() {
    local packed module dependency
    packed=$(find "$from" -regextype egrep -regex ".*/${1//[-_]/[-_]}\.ko(\.xz)?")
    module=$to/$1.ko
    [[ -n $packed && ! -e $module ]] || return 0
    xz -dcf "$packed" >"$module"
    # No instruction changes. Under emulation, parsing BTF takes seconds, and ftrace takes 30 s over amdgpu's call
    # sites unless it cannot find their list.
    objcopy --remove-section=.BTF --rename-section=__mcount_loc=.unused_mcount_loc "$module"
    for dependency in $(modinfo -F depends "$module" | tr , ' '); do
        keep_module "$dependency"
    done
}

# make_tree DIRECTORY MODULE...
make_tree() {
    local module to=$1/lib/modules/$release
    mkdir -p "$to"
    cp "$from"/modules.{builtin,builtin.modinfo,order} "$to"
    for module in "${@:2}"; do
        keep_module "$module"
    done
    depmod --basedir "$1" "$release"
}

fill() {
    local package
    download_kernel
    for package in ./*.deb; do
        dpkg -x "$package" package
    done
    unpack_vmlinux "$(find package -type f -name 'vmlinuz*')"
    from=$(dirname "$(find package -name modules.order)")
    make_tree early "${early[@]}"
    make_tree late "${late[@]}"
    chmod -R a+rX late
    fakeroot mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d late/lib/modules modules.img 128M
    rm -rf apt package late ./*.deb
}

cached "kernel-$kernel" "$host_release $(<"$0")" fill "Fetching Linux $kernel"
