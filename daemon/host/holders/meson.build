uses = host_gate
host_holders = declare_dependency(dependencies: uses, link_with: static_library('holders',
  'clients.c',
  'dmabufs.c',
  'doorbells.c',
  'evict.c',
  'gpu_processes.c',
  'holders.c',
  'memory_records.c',
  'proc_scan.c',
  c_args: strict, dependencies: uses))
