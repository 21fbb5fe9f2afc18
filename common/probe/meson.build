# The GPUs for which daemon/worker builds its shaders.
# Every gfx_target_version from Vega on in the driver's kfd_device.c.
own_targets = ['gfx900', 'gfx902', 'gfx904', 'gfx906', 'gfx908', 'gfx90a', 'gfx90c', 'gfx942', 'gfx950',
               'gfx1010', 'gfx1011', 'gfx1012', 'gfx1013',
               'gfx1030', 'gfx1031', 'gfx1032', 'gfx1033', 'gfx1034', 'gfx1035', 'gfx1036',
               'gfx1100', 'gfx1101', 'gfx1102', 'gfx1103', 'gfx1150', 'gfx1151', 'gfx1152', 'gfx1153',
               'gfx1200', 'gfx1201', 'gfx1250']
no_float_modes = ['-Xclang', '-default-function-attr', '-Xclang', 'amdgpu-ieee=false',
                  '-Xclang', '-default-function-attr', '-Xclang', 'amdgpu-dx10-clamp=false']
# The rest get another target's code, with these flags, from a clang that does not know them.
borrowed_targets = {
  # The first MI300A and MI300X, which newer drivers call gfx942.
  'gfx940': ['gfx942', []],
  'gfx941': ['gfx942', []],
  # Clang 23 knows these, and makes the same instructions and descriptors of our shaders as it does this way.
  'gfx1154': ['gfx1153', []],
  'gfx1170': ['gfx1153', no_float_modes],
  'gfx1171': ['gfx1153', no_float_modes],
}
shader_targets = own_targets + borrowed_targets.keys()

probe_lib = static_library('probe',
  'chip.c',
  'cleaner_support.c',
  'display.c',
  'gpu.c',
  'isolation_values.c',
  'kfd_view.c',
  'machine.c',
  'memory_health.c',
  'names.c',
  'node_slots.c',
  'partition_modes.c',
  'partitions.c',
  'pci.c',
  'shader_support.c',
  'shared_memory.c',
  'topology.c',
  c_args: [strict, '-DSHADER_TARGETS=" @0@ "'.format(' '.join(shader_targets))], dependencies: base)
probe = declare_dependency(link_with: probe_lib, dependencies: base)
