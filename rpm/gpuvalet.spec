# `rpmbuild -tb` builds this from an archive of the source; docs/getting-started.md has the commands.
# It uses only the macros of rpm itself, so that the tests can build and install it on Debian.
Name:           gpuvalet
Version:        0.2.0
Release:        1%{?dist}
Summary:        Share the AMD GPUs of one host among users
License:        MIT AND (MIT OR GPL-2.0-only)
Packager:       gpuvalet
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  clang >= 22
BuildRequires:  gcc
BuildRequires:  lld >= 22
BuildRequires:  meson >= 0.63
BuildRequires:  pam-devel
BuildRequires:  pkgconfig(expat)
BuildRequires:  pkgconfig(inih)
BuildRequires:  pkgconfig(json-c) >= 0.14
BuildRequires:  pkgconfig(libbpf) >= 1.0
BuildRequires:  pkgconfig(libcurl)
BuildRequires:  pkgconfig(libdrm_amdgpu) >= 2.4.110
BuildRequires:  pkgconfig(libelf)
BuildRequires:  pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libnghttp2)
BuildRequires:  pkgconfig(libprotobuf-c)
BuildRequires:  pkgconfig(libseccomp) >= 2.5
BuildRequires:  pkgconfig(libsystemd)
BuildRequires:  pkgconfig(mpack)
BuildRequires:  pkgconfig(yaml-0.1)
BuildRequires:  protobuf-c-compiler
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
Requires:       systemd-udev
Requires(post): systemd-udev
Requires(preun): systemd-udev
Requires(postun): systemd-udev
Recommends:     %{name}-pam

# The library in this folder is for `gpuvalet run` to preload, not for other packages.
%global __provides_exclude_from ^%{_libdir}/(gpuvalet|security)/

%description
gpuvalet leases a GPU to one user, has the kernel refuse it to all others,
takes it back, cleans it, and only then leases it to the next. Programs run
unchanged.

This package has the daemon and the gpuvalet command. Once the daemon is
started, a GPU that drives no display opens only with a lease.

%package libs
Summary:        Library to lease AMD GPUs from gpuvalet

%description libs
With this library a program takes a lease, holds the stable power state, and
receives GPU memory and queues without access to any device node.

%package devel
Summary:        Development files for libgpuvalet
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The header, the pkg-config file, the manual and the examples of libgpuvalet.

%package pam
Summary:        PAM module to clean AMD GPUs at login and logout

%description pam
This module tells gpuvalet of logins and logouts, so that it can lease a GPU
for a session and clean what a user leaves behind. pam_gpuvalet(8) has the
line to add in /etc/pam.d.

%prep
%setup -q

%build
%set_build_flags
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_libdir} --sbindir=%{_sbindir} \
    --libexecdir=%{_libexecdir} -Dintegrate=false
meson compile -C build -j %{_smp_build_ncpus}

%install
meson install -C build --no-rebuild --destdir %{buildroot}
install -D -m 644 systemd/gpuvalet.conf %{buildroot}%{_sysconfdir}/gpuvalet/gpuvalet.conf
install -d -m 700 %{buildroot}/var/lib/gpuvalet
# Only Debian's pam-auth-update reads it.
rm -r %{buildroot}%{_datadir}/pam-configs

%post
if [ $1 -eq 1 ]; then
    systemctl --no-reload preset gpuvalet.service gpuvalet.socket || :
fi
# udev has to know our rules before the daemon starts and asks it to apply them.
if [ -d /run/systemd/system ]; then
    udevadm control --reload || :
    systemctl daemon-reload || :
    journalctl --update-catalog || :
fi

%preun
# The gate outlives the daemon, so removal has to take it down. An upgrade must not: jobs go on behind it.
if [ $1 -eq 0 ]; then
    systemctl --no-reload disable gpuvalet-kubelet.service gpuvalet.service gpuvalet.socket || :
    if [ -d /run/systemd/system ]; then
        systemctl stop gpuvalet-kubelet.service gpuvalet.service gpuvalet.socket run-gpuvalet_debugfs.mount || :
        # Newer rpm runs scriptlets in a network namespace of their own, where udev's answers do not arrive.
        systemd-run --wait --pipe --quiet %{_sbindir}/gpuvaletd --disarm
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ $1 -eq 0 ]; then
        # Our udev rules are gone now, so this leaves the devices as the distribution's rules alone would.
        udevadm control --reload || :
        systemd-run --wait --pipe --quiet \
            udevadm trigger --settle --action=change --subsystem-match=drm --subsystem-match=kfd || :
        [ ! -d /run/gpuvalet_debugfs ] || rmdir /run/gpuvalet_debugfs || :
    else
        systemctl try-restart gpuvalet.service gpuvalet-kubelet.service || :
    fi
fi

%post libs -p /sbin/ldconfig

%postun libs -p /sbin/ldconfig

%files
%doc README.md CHANGELOG.md docs
%dir %{_sysconfdir}/gpuvalet
%config(noreplace) %{_sysconfdir}/gpuvalet/gpuvalet.conf
%dir %attr(700,root,root) /var/lib/gpuvalet
%{_bindir}/*
%if "%{_sbindir}" != "%{_bindir}"
%{_sbindir}/*
%endif
%{_libdir}/gpuvalet
%{_libexecdir}/gpuvalet
%{_prefix}/lib/systemd/*/*gpuvalet*
%{_prefix}/lib/udev/rules.d/*
%{_datadir}/bash-completion/completions/*
%{_datadir}/gpuvalet
%{_datadir}/zsh/*/*
%{_mandir}/man[157]/*
%{_mandir}/man8/gpuvalet*
%exclude %{_datadir}/doc/gpuvalet/examples

%files libs
%license LICENSE
%{_libdir}/libgpuvalet.so.*

%files devel
%{_includedir}/gpuvalet.h
%{_libdir}/libgpuvalet.so
%{_libdir}/pkgconfig/gpuvalet.pc
%{_mandir}/man3/*
%{_datadir}/doc/gpuvalet/examples

%files pam
%license LICENSE
%{_libdir}/security/pam_gpuvalet.so
%{_mandir}/man8/pam_*

%changelog
* Thu Dec 31 2026 gpuvalet - 0.2.0-1
- See CHANGELOG.md.
