subdir('options')
subdir('doctor')
subdir('jobs')
subdir('lease')
subdir('status')
subdir('history')
subdir('selftest')
subdir('admin')

cli = [cli_admin, cli_doctor, cli_history, cli_jobs, cli_lease, cli_selftest, cli_status]

# The run path is where `run --align-2m` finds its library. A sanitizer's dlopen() heeds DT_RPATH, and not DT_RUNPATH.
gpuvalet = executable('gpuvalet', 'main.c',
  c_args: strict,
  dependencies: [cli, libgpuvalet],
  link_args: '-Wl,--disable-new-dtags',
  build_rpath: align_build_dir,
  install_rpath: ':'.join([align_install_dir] + libgpuvalet_rpath),
  install: true)
