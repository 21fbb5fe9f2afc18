uses = tasks_common
tasks_users = declare_dependency(dependencies: uses, link_with: static_library('tasks_users',
  'ancestry.c',
  'notify_command.c',
  'nss_lookup.c',
  'pid_check.c',
  'stop_check.c',
  'terminals.c',
  c_args: strict, dependencies: uses))
