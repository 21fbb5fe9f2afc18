# shellcheck shell=bash
# Fetches packages from other Debian releases into the current directory. The host's apt state is left alone.

host_release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# debian_sources RELEASE: prints the host's Debian sources, with their updates but no backports, for that release.
debian_sources() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' 'Origin: Debian' 'Created-By: Packages' |
        grep " $host_release" | grep -v backports | sed "s/ $host_release/ $1/" | sort -u
}

proxy_settings() {
    apt-config dump | grep -i '^Acquire::.*proxy' || true
}

# use_suites SUITE...: from now on, apt-get and apt-cache in this shell see those suites of the host's Debian mirror.
use_suites() {
    local mirror suite
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' 'Created-By: Packages' |
        sed -n 1p)
    mkdir -p apt/{lists,archives}/partial apt/empty
    : >apt/status
    for suite; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >apt/sources.list
    proxy_settings >apt/apt.conf
    # A host whose mirror is a snapshot accepts its old Release files, and so must this view of the same mirror.
    apt-config dump Acquire::Check-Valid-Until >>apt/apt.conf
    cat >>apt/apt.conf <<END
Dir::State "$PWD/apt";
Dir::State::status "$PWD/apt/status";
Dir::Cache "$PWD/apt";
Dir::Etc "$PWD/apt";
Dir::Etc::parts "empty";
Dir::Etc::sourceparts "empty";
Dir::Etc::preferencesparts "empty";
Acquire::Languages "none";
APT::Sandbox::User "$(id -un)";
END
    export APT_CONFIG=$PWD/apt/apt.conf
    apt-get -qq --error-on=any update
}

# download PACKAGE...
download() {
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" || {
        echo "$* could not be downloaded. If apt's lists are old, run apt-get update." >&2
        exit 1
    }
}
