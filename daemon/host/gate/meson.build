libbpf = dependency('libbpf', version: '>= 1.0')

# The BPF target has no system headers of its own, so it borrows this machine's.
gate_include_flags = ['-I', meson.project_source_root(), '-idirafter', libbpf.get_variable('includedir')]
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
if multiarch != ''
  gate_include_flags += ['-idirafter', '/usr/include' / multiarch]
endif
gate_program = custom_target('gate.bpf.o',
  input: 'gate.bpf.c',
  output: 'gate.bpf.o',
  depfile: 'gate.bpf.d',
  command: [clangs[0], '-target', 'bpf', '-O2', '-g', '-Wall', '-Wextra', '-Wshadow',
            get_option('werror') ? '-Werror' : [], '-fdebug-compilation-dir=.',
            '-ffile-prefix-map=@0@=.'.format(meson.project_source_root()), gate_include_flags,
            '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
gate_object = custom_target('gate_object.c',
  output: 'gate_object.c',
  command: [embed, 'gate_object', gate_program],
  capture: true)

uses = [host_process, host_udev, libbpf]
host_gate = declare_dependency(dependencies: uses, link_with: static_library('gate', gate_object,
  'gate.c',
  'gate_load.c',
  'job_marks.c',
  c_args: strict, dependencies: uses))
