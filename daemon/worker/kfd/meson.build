# The driver's objects: the KFD context, memory, events and queues. No other folder makes an ioctl.
uses = [probe, proto, dependency('libdrm', version: '>= 2.4.110')]
worker_kfd_lib = static_library('worker_kfd',
  'clear.c',
  'compute_queue.c',
  'compute_shape.c',
  'direct_probe.c',
  'events.c',
  'gem.c',
  'handles.c',
  'hdp.c',
  'kfd.c',
  'links.c',
  'memory.c',
  'queue.c',
  'scratch.c',
  'sigbus.c',
  c_args: strict, include_directories: 'compat', dependencies: uses)
worker_kfd = declare_dependency(link_with: worker_kfd_lib, include_directories: 'compat', dependencies: uses)
