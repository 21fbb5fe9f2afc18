base_lib = static_library('base',
  'deadline.c',
  'directory.c',
  'error.c',
  'escape.c',
  'file.c',
  'quantity.c',
  'users.c',
  c_args: strict, include_directories: top, pic: true)
base = declare_dependency(link_with: base_lib, include_directories: top)
