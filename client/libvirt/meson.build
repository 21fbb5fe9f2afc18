client_libvirt_uses = [client_output, probe, dependency('expat')]
client_libvirt_lib = static_library('client_libvirt', 'domain.c', c_args: strict, dependencies: client_libvirt_uses)
client_libvirt = declare_dependency(link_with: client_libvirt_lib, dependencies: client_libvirt_uses)

# Not in libexec: libvirtd's AppArmor profile follows the link in hooks/, and runs programs from bin and sbin.
executable('gpuvalet-libvirt-hook', 'hook.c',
  c_args: strict, dependencies: [client_libvirt, libgpuvalet],
  install: true, install_dir: get_option('sbindir'), install_rpath: ':'.join(libgpuvalet_rpath))
