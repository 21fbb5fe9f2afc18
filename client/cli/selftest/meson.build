cli_selftest_uses = [cli_options]
cli_selftest_lib = static_library('cli_selftest',
  'kernel.c',
  'leases.c',
  'selftest.c',
  'step.c',
  'work.c',
  c_args: strict, dependencies: cli_selftest_uses)
cli_selftest = declare_dependency(link_with: cli_selftest_lib, dependencies: cli_selftest_uses)
