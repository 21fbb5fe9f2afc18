# shellcheck shell=bash
# Unpacks packages of the host's release of Debian for a volume.

# unpack_for_guest ROOT PACKAGE...: makes etc/ and usr/ here from the packages, and from those that they need and that
# the guest's root, in the directory ROOT, lacks.
unpack_for_guest() {
    local package
    mkdir -p archives/partial tree/etc tree/usr/{bin,lib,sbin}
    debugfs -R 'cat /var/lib/dpkg/status' "$1/root.img" >status 2>/dev/null
    apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true -o Dir::State::status="$PWD/status" \
        -o Dir::Cache="$PWD" -o Dir::Cache::archives="$PWD/archives" \
        install --download-only --no-install-recommends "${@:2}"
    # The guest's /bin, /lib and /sbin are links into /usr.
    ln -s usr/{bin,lib,sbin} tree
    for package in archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -xp --no-same-owner --keep-directory-symlink -C tree
    done
    mv tree/{etc,usr} .
    rm -rf archives status tree ./*.bin usr/share/{bash-completion,doc,locale,man,zsh}
}
