uses = tasks_clean
tasks_lease = declare_dependency(dependencies: uses, link_with: static_library('tasks_lease',
  'activity_check.c',
  'admit.c',
  'end_lease.c',
  'holder_scan.c',
  'kept_buffers.c',
  'lease_cgroup.c',
  'power_lock.c',
  'stop_worker.c',
  'usage_check.c',
  c_args: strict, dependencies: uses))
