# The emulated GPU's shader interpreter. These flags halve the time of each scrub and canary in the guest tests.
interpreter_flags = get_option('b_sanitize') == 'none' and cc.get_id() == 'gcc' ? ['-O3', '-flto=auto'] : []
interpreter = declare_dependency(include_directories: top, dependencies: cc.find_library('m'),
  link_with: static_library('interpreter', 'access.c', 'chip.c', 'launch.c', 'memory.c', 'opcodes.c', 'place.c',
    'scalar.c', 'schedule.c', 'vector.c', 'vector_decode.c', 'vector_moves.c', 'wave.c',
    c_args: interpreter_flags, include_directories: top, build_by_default: false))

# Kernels that test it. Without -w, clang warns of the LDS in its own unused copy of a kernel's body.
sample_objects = []
foreach name, flags : {
  'gfx942': ['-mcpu=gfx942', '-O2'],
  'gfx942_preload': ['-mcpu=gfx942', '-O2', '-mllvm', '-amdgpu-kernarg-preload-count=4'],
  'gfx942_unoptimised': ['-mcpu=gfx942', '-O0'],
  'gfx1100': ['-mcpu=gfx1100', '-O2'],
  'gfx1100_wave64': ['-mcpu=gfx1100', '-O2', '-mwavefrontsize64', '-mcumode'],
  'gfx1100_unoptimised': ['-mcpu=gfx1100', '-O0'],
}
  sample_objects += custom_target(name + '.co', input: 'samples/kernels.cl', output: name + '.co',
    depend_files: ['samples/samples.h', 'samples/expressions.def'],
    command: [shader_clang, '--target=amdgcn-amd-amdhsa', '-nogpulib', '-cl-std=CL2.0', '-cl-no-stdinc', '-w',
              '-ffp-contract=off', '-cl-fp32-correctly-rounded-divide-sqrt', flags, '@INPUT@', '-o', '@OUTPUT@'])
endforeach
# The compiler does not report what .incbin reads, so a header made from the objects stands for them.
sample_stamp = custom_target('sample-stamp', input: sample_objects, output: 'sample_stamp.h',
  command: ['touch', '@OUTPUT@'])
samples = declare_dependency(include_directories: top, dependencies: cc.find_library('m'),
  link_with: static_library('samples', 'samples/code.c', sample_stamp,
    c_args: '-DDIRECTORY="@0@"'.format(meson.current_build_dir())))
