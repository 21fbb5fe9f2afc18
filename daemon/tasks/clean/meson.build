uses = tasks_common
tasks_clean = declare_dependency(dependencies: uses, link_with: static_library('tasks_clean',
  'canary.c',
  'clean.c',
  'isolate.c',
  'registers.c',
  'scrub_runner.c',
  'wipe.c',
  c_args: strict, dependencies: uses))
