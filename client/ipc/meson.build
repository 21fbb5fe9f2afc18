client_ipc_uses = [proto]
client_ipc_lib = static_library('client_ipc',
  'availability.c',
  'connection.c',
  'error.c',
  'feed.c',
  'gpu_names.c',
  'receipt.c',
  'reconnect.c',
  'words.c',
  c_args: strict, dependencies: client_ipc_uses, pic: true)
client_ipc = declare_dependency(link_with: client_ipc_lib, dependencies: client_ipc_uses)
