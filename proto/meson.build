subdir('ring')

protoc = find_program('protoc-c')

proto_generated = []
proto_headers = []
foreach schema : ['gpuvalet', 'worker']
  generated = custom_target(schema + '.pb-c',
    input: schema + '.proto',
    output: [schema + '.pb-c.c', schema + '.pb-c.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
  proto_generated += generated
  proto_headers += generated[1]
endforeach

schema_lib = static_library('schema', proto_generated, dependencies: protobuf_c, pic: true)
proto_lib = static_library('proto', proto_headers,
  'arena.c',
  'frame.c',
  'history_record.c',
  'json_scan.c',
  'message.c',
  'scrub_command.c',
  'worker_start.c',
  c_args: strict, dependencies: [base, protobuf_c], pic: true)
proto = declare_dependency(link_with: [proto_lib, schema_lib], sources: proto_headers,
  dependencies: [base, ring, protobuf_c])
