cli_lease_uses = [cli_options, cli_doctor, cli_jobs]
cli_lease_lib = static_library('cli_lease',
  'acquire.c',
  'container_command.c',
  'detach.c',
  'env.c',
  'preload.c',
  'reserve.c',
  'run.c',
  'watcher.c',
  c_args: strict, dependencies: cli_lease_uses)
cli_lease = declare_dependency(link_with: cli_lease_lib, dependencies: cli_lease_uses)
