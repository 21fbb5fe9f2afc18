uses = [config, host, loop, policy, store]
state = declare_dependency(dependencies: uses, link_with: static_library('state',
  'device.c',
  'device_names.c',
  'ending.c',
  'lease.c',
  'login.c',
  'pod.c',
  'records.c',
  'records_load.c',
  'user.c',
  'verification.c',
  c_args: strict, dependencies: uses))
