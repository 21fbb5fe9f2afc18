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

host_dependencies = [probe, libbpf, dependency('libdrm'), dependency('libdrm_amdgpu', version: '>= 2.4.110')]
host_lib = static_library('host', gate_object,
  'awake.c',
  'memory_records.c',
  'proc_scan.c',
  'cgroup.c',
  'cgroup_limits.c',
  'clients.c',
  'dmabufs.c',
  'doorbells.c',
  'evict.c',
  'gate.c',
  'gate_load.c',
  'gds.c',
  'holders.c',
  'kfd_lock.c',
  'marks.c',
  'origin.c',
  'partition.c',
  'process.c',
  'node_records.c',
  'nodes.c',
  'udevadm.c',
  'cleaner.c',
  'context.c',
  'fences.c',
  'isolation.c',
  'power.c',
  'power_saved.c',
  'power_state.c',
  'reset.c',
  'submit.c',
  'user_name.c',
  'wipe.c',
  c_args: strict, dependencies: host_dependencies)
host = declare_dependency(link_with: host_lib, dependencies: host_dependencies)
