private_libdir = prefix / get_option('libdir') / 'gpuvalet'

subdir('options')
subdir('doctor')
subdir('lease')
subdir('status')
subdir('history')
subdir('selftest')
subdir('admin')

cli = [cli_admin, cli_doctor, cli_history, cli_lease, cli_selftest, cli_status]

gpuvalet = executable('gpuvalet', 'main.c', c_args: strict, dependencies: [cli, client], install: true)

# It is loaded into other people's programs, which have no sanitizer, and the compiler must not turn its code back
# into calls of malloc.
shared_module('gpuvalet-align', align_sources,
  c_args: [strict, '-fno-builtin'],
  include_directories: top,
  dependencies: [threads, cc.find_library('dl', required: false)],
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: private_libdir)
