# Parses and loads code objects, and runs the built-in shaders.
uses = [worker_kfd, dependency('libelf'), dependency('mpack')]
worker_code_lib = static_library('worker_code', shader_table,
  'builtin.c',
  'kernel.c',
  'metadata.c',
  'object.c',
  'runner.c',
  'symbols.c',
  'target.c',
  c_args: strict, dependencies: uses)
worker_code = declare_dependency(link_with: worker_code_lib, dependencies: uses)
