uses = [config, host, proto]
tasks_common = declare_dependency(dependencies: uses, link_with: static_library('tasks_common',
  'holder_wait.c',
  'target.c',
  'task.c',
  'worker_launch.c',
  c_args: strict, dependencies: uses))
