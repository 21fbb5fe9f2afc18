cli_doctor_uses = [cli_options, probe]
cli_doctor_lib = static_library('cli_doctor',
  'doctor.c',
  'examination.c',
  'gpu.c',
  'health.c',
  'host.c',
  'node_access.c',
  'print.c',
  'shared_memory.c',
  'sriov.c',
  c_args: strict, dependencies: cli_doctor_uses)
cli_doctor = declare_dependency(link_with: cli_doctor_lib, dependencies: cli_doctor_uses)
