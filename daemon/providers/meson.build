subdir('jobs')

uses = [engine, providers_jobs]
providers = declare_dependency(dependencies: uses, link_with: static_library('providers',
  'cgroup_watch.c',
  'external.c',
  'login.c',
  'pods.c',
  'services.c',
  'vms.c',
  c_args: strict, dependencies: uses))
