state_generated = custom_target('state.pb-c',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
state_schema = declare_dependency(sources: state_generated[1],
  link_with: static_library('state_schema', state_generated, dependencies: protobuf_c))

uses = [proto, state_schema]
store = declare_dependency(dependencies: uses, link_with: static_library('store',
  'history_answer.c',
  'history_digest.c',
  'history_disk.c',
  'history_files.c',
  'history_line.c',
  'history_trim.c',
  'job_files.c',
  'store.c',
  c_args: strict, dependencies: uses))
