client_lease_uses = [client_ipc, threads]
client_lease_lib = static_library('client_lease',
  'external.c',
  'lease.c',
  'link.c',
  'request.c',
  'resources.c',
  'state.c',
  'waiter.c',
  c_args: strict, dependencies: client_lease_uses, pic: true)
client_lease = declare_dependency(link_with: client_lease_lib, dependencies: client_lease_uses)
