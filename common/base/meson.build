base_lib = static_library('base',
  'backoff.c',
  'calendar.c',
  'command_line.c',
  'deadline.c',
  'directory.c',
  'error.c',
  'escape.c',
  'file.c',
  'quantity.c',
  'text.c',
  'users.c',
  c_args: strict, include_directories: top, pic: true)
base = declare_dependency(link_with: base_lib, include_directories: top)
