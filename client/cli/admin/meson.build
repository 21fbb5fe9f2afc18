cli_admin_uses = [cli_options, client_slurm]
cli_admin_lib = static_library('cli_admin',
  'admin.c',
  'partition.c',
  'slurm.c',
  c_args: strict, dependencies: cli_admin_uses)
cli_admin = declare_dependency(link_with: cli_admin_lib, dependencies: cli_admin_uses)
