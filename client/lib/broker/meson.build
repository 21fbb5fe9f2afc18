client_broker_uses = [client_lease]
client_broker_lib = static_library('client_broker',
  'broker.c',
  'buffer.c',
  'buffer_placement.c',
  'buffer_staging.c',
  'code.c',
  'direct_doorbell.c',
  'pool.c',
  'queue_compute.c',
  'queue_new.c',
  'queue_wait.c',
  'queue_work.c',
  'retire.c',
  c_args: strict, dependencies: client_broker_uses, pic: true)
client_broker = declare_dependency(link_with: client_broker_lib, dependencies: client_broker_uses)
