container_dependencies = [client, client_output]
container_lib = static_library('container',
  'document.c',
  'render_nodes.c',
  c_args: strict, dependencies: container_dependencies)

executable('gpuvalet-oci-hook', 'hook.c',
  c_args: strict, link_with: container_lib, dependencies: container_dependencies,
  install: true, install_dir: libexecdir)
executable('gpuvalet-runc', 'wrapper.c',
  c_args: strict, link_with: container_lib, dependencies: container_dependencies, install: true)
install_symlink('gpuvalet-crun', pointing_to: 'gpuvalet-runc', install_dir: get_option('bindir'))
