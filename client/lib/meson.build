client_lib = static_library('client',
  'broker.c',
  'buffer.c',
  'buffer_import.c',
  'buffer_staging.c',
  'code.c',
  'connection.c',
  'direct_doorbell.c',
  'error.c',
  'lease.c',
  'link.c',
  'list.c',
  'news.c',
  'queue.c',
  'queue_compute.c',
  'queue_wait.c',
  'queue_work.c',
  'receipt.c',
  'request.c',
  'words.c',
  c_args: strict, dependencies: [proto, threads], pic: true)

# The library's insides, for the command line and the PAM module.
client = declare_dependency(link_with: client_lib, dependencies: [proto, threads])

libgpuvalet_shared = shared_library('gpuvalet',
  link_whole: client_lib,
  dependencies: [proto, threads],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'gpuvalet.map',
  link_depends: 'gpuvalet.map',
  version: '0.2.0',
  soversion: '0',
  install: true)

# The library as other programs see it: #include <gpuvalet.h>.
libgpuvalet = declare_dependency(link_with: libgpuvalet_shared, include_directories: include_directories('include'))

install_headers('include/gpuvalet.h')
import('pkgconfig').generate(
  name: 'gpuvalet',
  description: 'Lease AMD GPUs from gpuvaletd',
  libraries: ['-L${libdir}', '-lgpuvalet'])
