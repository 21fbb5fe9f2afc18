uses = [report, tasks]
engine_core = declare_dependency(dependencies: uses, link_with: static_library('engine_core',
  'devices.c',
  'endings.c',
  'idle_helpers.c',
  'leases.c',
  'name_service.c',
  'notify_command.c',
  'task_runner.c',
  c_args: strict, dependencies: uses))
