subdir('lease')
subdir('broker')

client_lib = static_library('client',
  'exempt.c',
  'library.c',
  'list.c',
  'receipt.c',
  'watch.c',
  c_args: strict, dependencies: client_ipc, pic: true)

# The library's insides, for tests.
client = declare_dependency(link_with: client_lib, dependencies: client_broker)

libgpuvalet_shared = shared_library('gpuvalet',
  link_whole: [client_lib, client_lease_lib, client_broker_lib],
  dependencies: [client_ipc, threads],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'gpuvalet.map',
  link_depends: 'gpuvalet.map',
  version: '0.4.0',
  soversion: '0',
  install: true)

# The library as other programs see it: #include <gpuvalet.h>.
libgpuvalet_header = declare_dependency(include_directories: include_directories('include'))
libgpuvalet = declare_dependency(link_with: libgpuvalet_shared, dependencies: libgpuvalet_header)

# Outside /usr the dynamic linker may not know the folder.
libgpuvalet_rpath = prefix == '/usr' ? [] : [prefix / get_option('libdir')]

install_headers('include/gpuvalet.h')
import('pkgconfig').generate(
  name: 'gpuvalet',
  description: 'Lease AMD GPUs from gpuvaletd',
  libraries: ['-L${libdir}', '-lgpuvalet'])
