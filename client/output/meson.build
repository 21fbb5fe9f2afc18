client_output_uses = [client_ipc, libgpuvalet_header, dependency('json-c', version: '>= 0.14')]
client_output_lib = static_library('client_output',
  'describe.c',
  'output.c',
  'power_names.c',
  'progress.c',
  'report.c',
  'status_json.c',
  c_args: strict, dependencies: client_output_uses)
client_output = declare_dependency(link_with: client_output_lib, dependencies: client_output_uses)
