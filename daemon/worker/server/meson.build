# Serves the client of a brokered lease.
uses = [worker_code, worker_relay, worker_sandbox]
worker_server_lib = static_library('worker_server',
  'accounting.c',
  'buffers.c',
  'client.c',
  'code.c',
  'dependencies.c',
  'doorbells.c',
  'facts.c',
  'monitor.c',
  'queues.c',
  'quota.c',
  'requests.c',
  'scratch.c',
  'timeslice.c',
  'usage_view.c',
  c_args: strict, dependencies: uses)
worker_server = declare_dependency(link_with: worker_server_lib, dependencies: uses)
