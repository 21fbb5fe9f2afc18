uses = probe
host_udev = declare_dependency(dependencies: uses, link_with: static_library('udev',
  'node_records.c',
  'nodes.c',
  'udevadm.c',
  c_args: strict, dependencies: uses))
