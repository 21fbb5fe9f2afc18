kubelet_schema = custom_target('kubelet.pb-c',
  input: 'kubelet.proto',
  output: ['kubelet.pb-c.c', 'kubelet.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
kubelet_schema_lib = static_library('kubelet_schema', kubelet_schema, dependencies: protobuf_c)

uses = [container, dependency('libcurl'), dependency('libevent_core'), dependency('libnghttp2'), dependency('yaml-0.1'),
        cc.find_library('resolv')]
kubelet_lib = static_library('kubelet', kubelet_schema[1],
  'agents.c',
  'allocations.c',
  'api_server.c',
  'checkpoint.c',
  'claim.c',
  'claim_files.c',
  'claim_lease.c',
  'device_plugin.c',
  'devices.c',
  'dra.c',
  'grpc.c',
  'kubeconfig.c',
  'lease.c',
  'names.c',
  'options.c',
  'pods.c',
  'registration.c',
  'slice.c',
  'task.c',
  c_args: strict, dependencies: uses)
kubelet = declare_dependency(link_with: [kubelet_lib, kubelet_schema_lib], sources: kubelet_schema[1], dependencies: uses)

executable('gpuvalet-kubelet', 'main.c',
  c_args: strict, dependencies: [kubelet, libgpuvalet, dependency('libsystemd')],
  install: true, install_dir: get_option('sbindir'), install_rpath: ':'.join(libgpuvalet_rpath))
