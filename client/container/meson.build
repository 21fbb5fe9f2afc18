container_lib = static_library('container',
  'choices.c',
  'document.c',
  'render_nodes.c',
  c_args: strict, dependencies: client_output)
container = declare_dependency(link_with: container_lib, dependencies: client_output)

executable('gpuvalet-oci-hook', 'hook.c',
  c_args: strict, dependencies: [container, libgpuvalet],
  install: true, install_dir: libexecdir, install_rpath: ':'.join(libgpuvalet_rpath))
executable('gpuvalet-runc', 'wrapper.c', c_args: strict, dependencies: container, install: true)
install_symlink('gpuvalet-crun', pointing_to: 'gpuvalet-runc', install_dir: get_option('bindir'))
