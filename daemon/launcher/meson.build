executable('gpuvalet-job', 'main.c',
  c_args: [strict, '-DGPUVALET_BINDIR="@0@"'.format(prefix / get_option('bindir'))],
  dependencies: store, install: true, install_dir: libexecdir)
