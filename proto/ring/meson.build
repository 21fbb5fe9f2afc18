ring_lib = static_library('ring',
  'aql.c',
  'doorbell.c',
  'sdma.c',
  c_args: strict, dependencies: base, pic: true)
ring = declare_dependency(link_with: ring_lib, dependencies: base)
