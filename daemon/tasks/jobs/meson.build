uses = [tasks_common, store, dependency('libsystemd')]
tasks_jobs = declare_dependency(dependencies: uses, link_with: static_library('tasks_jobs',
  'collect_job.c',
  'sandbox.c',
  'save_job.c',
  'start_job.c',
  'submit_job.c',
  'unit.c',
  c_args: strict, dependencies: uses))
