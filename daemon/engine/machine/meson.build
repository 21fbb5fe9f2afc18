uses = engine_lease
engine_machine = declare_dependency(dependencies: uses, link_with: static_library('engine_machine',
  'bookings.c',
  'device_watch.c',
  'discovery.c',
  'drains.c',
  'history_trim.c',
  'inventory.c',
  'pid_reuse.c',
  'repartition.c',
  'resets.c',
  'restore.c',
  'status_scan.c',
  c_args: strict, dependencies: uses))
