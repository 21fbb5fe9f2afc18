subdir('core')
subdir('lease')
subdir('machine')

uses = engine_machine
engine = declare_dependency(dependencies: uses, link_with: static_library('engine',
  'dispatch.c',
  'setup.c',
  c_args: strict, dependencies: uses))
