uses = [config, loop, proto]
ipc = declare_dependency(dependencies: uses, link_with: static_library('ipc',
  'caller.c',
  'closer.c',
  'connection.c',
  'fair_queue.c',
  'listener.c',
  'send_queue.c',
  'user_quota.c',
  c_args: strict, dependencies: uses))
