align_install_dir = prefix / get_option('libdir') / 'gpuvalet'
align_build_dir = meson.current_build_dir()

# It is loaded into other people's programs, which have no sanitizer, and the compiler must not turn its code back
# into calls of malloc.
shared_module('gpuvalet-align', 'allocator.c', 'blocks.c', 'next.c',
  c_args: [strict, '-fno-builtin'],
  include_directories: top,
  dependencies: [threads, cc.find_library('dl', required: false)],
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: align_install_dir)
