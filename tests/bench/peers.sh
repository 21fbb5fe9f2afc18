#!/bin/bash
# Prints a directory with Debian's dbus-broker, seatd and task-spooler. They are unpacked and not installed, as
# installing them would start services and replace the system's bus.
set -euo pipefail
# shellcheck source=tests/guest/machine/cache.sh
source "$(dirname "$0")/../guest/machine/cache.sh"

fill() {
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download dbus-broker seatd task-spooler
    for package in ./*.deb; do
        dpkg-deb --extract "$package" .
    done
    chmod a+rX .
}

cached bench-peers "$(<"$0")" fill
