# These files call each other: see policy.h.
policy_transition = declare_dependency(dependencies: policy_queues, link_with: static_library('transition',
  'booking.c',
  'handover.c',
  'inventory.c',
  'isolation.c',
  'lease.c',
  'passthrough.c',
  'power.c',
  'reservation.c',
  'sharing.c',
  'timeslice.c',
  'waiting.c',
  c_args: strict, dependencies: policy_queues))
