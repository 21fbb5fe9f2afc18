uses = engine
providers_jobs = declare_dependency(dependencies: uses, link_with: static_library('providers_jobs',
  'finish.c',
  'job.c',
  'jobs.c',
  'load.c',
  'queue.c',
  'start.c',
  c_args: strict, dependencies: uses))
