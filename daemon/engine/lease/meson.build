uses = engine_core
engine_lease = declare_dependency(dependencies: uses, link_with: static_library('engine_lease',
  'access.c',
  'broker.c',
  'grant.c',
  'handover.c',
  'isolation.c',
  'kept_memory.c',
  'power.c',
  'timeslice.c',
  'usage.c',
  'verification.c',
  'vram.c',
  c_args: strict, dependencies: uses))
