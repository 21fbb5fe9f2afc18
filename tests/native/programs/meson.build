lease_driver = executable('lease-driver', 'lease_driver.c', dependencies: [libgpuvalet, threads])
executable('allocator-probe', 'allocator_probe.c',
  c_args: '-fno-builtin', dependencies: threads, override_options: ['b_sanitize=none'])
shared_library('nss_directory', 'nss_directory.c', soversion: 2, override_options: ['b_sanitize=none'])
