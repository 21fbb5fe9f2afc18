# Each folder uses only folders before it.
subdir('kfd')
subdir('code')
subdir('scrub')
subdir('sandbox')
subdir('relay')
subdir('server')
subdir('smoke')

executable('gpuvalet-worker', 'main.c',
  c_args: strict, dependencies: [worker_scrub, worker_server], install: true, install_dir: libexecdir)
