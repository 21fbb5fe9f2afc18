cli_jobs_uses = [cli_options]
cli_jobs_lib = static_library('cli_jobs',
  'cancel.c',
  'list.c',
  'logs.c',
  'print.c',
  'query.c',
  'submit.c',
  'wait.c',
  c_args: strict, dependencies: cli_jobs_uses)
cli_jobs = declare_dependency(link_with: cli_jobs_lib, dependencies: cli_jobs_uses)
