uses = probe
host_process = declare_dependency(dependencies: uses, link_with: static_library('process',
  'cgroup.c',
  'cgroup_limits.c',
  'child.c',
  'exit_status.c',
  'origin.c',
  'pidfd.c',
  'pidref.c',
  'process.c',
  'spawn.c',
  'user_name.c',
  c_args: strict, dependencies: uses))
