policy_scheduler = declare_dependency(dependencies: policy_transition, link_with: static_library('scheduler',
  'backfill.c',
  'nesting.c',
  'offer.c',
  'scheduler.c',
  c_args: strict, dependencies: policy_transition))
