# Stands between a client and its queue: doorbells in, interrupts out, and a watch for hangs.
uses = [worker_kfd, threads]
worker_relay_lib = static_library('worker_relay',
  'notifier.c',
  'relay.c',
  'watchdog.c',
  c_args: strict, dependencies: uses)
worker_relay = declare_dependency(link_with: worker_relay_lib, dependencies: uses)
