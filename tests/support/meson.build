cmocka = dependency('cmocka')

tree = declare_dependency(dependencies: probe, link_with: static_library('tree', 'tree.c', dependencies: [probe, cmocka],
  build_by_default: false,
  c_args: '-DDEFAULT_RECORDINGS="@0@"'.format(meson.project_source_root() / '../shared/sysfs')))

mock_kfd = declare_dependency(sources: files('mock_kfd.c'), dependencies: worker_server,
  link_args: ['-Wl,--wrap=ioctl,--wrap=mmap64,--wrap=epoll_ctl',
              '-Wl,--wrap=drmIoctl,--wrap=drmPrimeFDToHandle,--wrap=drmCloseBufferHandle',
              '-Wl,--wrap=drmPrimeHandleToFD'])

subdir('kernels')
