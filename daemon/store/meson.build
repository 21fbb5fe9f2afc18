state_schema = custom_target('state.pb-c',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
state_schema_lib = static_library('state_schema', state_schema, dependencies: protobuf_c)
