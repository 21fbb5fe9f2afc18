uses = [probe, proto, dependency('inih')]
config = declare_dependency(dependencies: uses, link_with: static_library('config',
  'cgroup_path.c',
  'config.c',
  'keys.c',
  'lines.c',
  'load.c',
  'names.c',
  'print.c',
  c_args: strict, dependencies: uses))
