cli_options_uses = [client_output]
cli_options_lib = static_library('cli_options',
  'command.c',
  'target.c',
  c_args: strict, dependencies: cli_options_uses)
cli_options = declare_dependency(link_with: cli_options_lib, dependencies: cli_options_uses)
