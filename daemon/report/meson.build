uses = state
report = declare_dependency(dependencies: uses, link_with: static_library('report',
  'audit.c',
  'counters.c',
  'describe.c',
  'describe_receipt.c',
  'describe_wait.c',
  'history_feed.c',
  'warnings.c',
  c_args: strict, dependencies: uses))
