uses = [tasks_lease, dependency('json-c', version: '>= 0.14')]
tasks_machine = declare_dependency(dependencies: uses, link_with: static_library('tasks_machine',
  'cdi.c',
  'discover.c',
  'gate_install.c',
  'partition.c',
  'read_health.c',
  'read_status.c',
  c_args: strict, dependencies: uses))
