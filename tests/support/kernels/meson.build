# Code objects inside the test programs. kernels.h declares them.
example_kernel = meson.project_source_root() / 'client/examples/vector_add_kernel.c'
digits_kernel = meson.project_source_root() / 'client/examples/digits_kernel.c'
sources = []
foreach name, recipe : {
  'kernels_gfx942': [files('kernels.c'), '-mcpu=gfx942'],
  'kernels_gfx1100': [files('kernels.c'), '-mcpu=gfx1100'],
  'kernels_version_4': [files('kernels.c'), '-mcpu=gfx942', '-mcode-object-version=4'],
  'example_gfx942': [files(example_kernel), '-mcpu=gfx942'],
  'example_gfx1100': [files(example_kernel), '-mcpu=gfx1100'],
  'stack_gfx942': [files('stack_kernels.c'), '-mcpu=gfx942'],
  'stack_gfx1100': [files('stack_kernels.c'), '-mcpu=gfx1100'],
  'unoptimised_gfx942': [files('stack_kernels.c'), '-mcpu=gfx942', '-O0'],
  'unoptimised_gfx1100': [files('stack_kernels.c'), '-mcpu=gfx1100', '-O0'],
  'digits_gfx942': [files(digits_kernel), '-mcpu=gfx942'],
  'digits_gfx1100': [files(digits_kernel), '-mcpu=gfx1100'],
}
  object = custom_target(name + '.co',
    output: name + '.co',
    depend_files: [shader_headers, files(meson.project_source_root() / 'client/examples/digits.h')],
    command: [shader_command, recipe, '-o', '@OUTPUT@'])
  sources += custom_target(name + '.c', output: name + '.c', command: [embed, name, object], capture: true)
endforeach
test_kernels = declare_dependency(link_with: static_library('test_kernels', sources), include_directories: top)
