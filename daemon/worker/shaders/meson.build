# NAME.c is compiled for each target, and shader_open() offers it under NAME.
shader_flags = {
  'await': [],
  # From gfx10 on, a workgroup then keeps to one compute unit, and one workgroup can take all of it.
  'scrub': ['-mcumode', '-fconvergent-functions'],
  'vector_add': [],
}

# The newest clang that, with its lld, knows all of own_targets.
shader_clang = disabler()
known_targets = []
shortfalls = []
foreach clang : clangs
  known = run_command(find_program('targets.sh'), clang.full_path(), shader_targets, check: false).stdout().split()
  missing = []
  foreach target : own_targets
    if target not in known
      missing += target
    endif
  endforeach
  if known.length() == 0
    shortfalls += '@0@ is too old or has no lld.'.format(clang.full_path())
  elif missing.length() > 0
    shortfalls += '@0@ does not know @1@.'.format(clang.full_path(), ', '.join(missing))
  elif known_targets.length() == 0 or clang.version().version_compare('>' + shader_clang.version())
    shader_clang = clang
    known_targets = known
  endif
endforeach
if known_targets.length() == 0
  error(' '.join(['The shaders that scrub a GPU cannot be built for every GPU.'] + shortfalls),
        'Install clang-22 and lld-22, or later ones.')
endif

# Add -mcpu=TARGET, the source and -o.
shader_command = [shader_clang, '--target=amdgcn-amd-amdhsa', '-nogpulib', '-ffreestanding', '-std=gnu11', '-O2',
                  '-Wall', '-Wextra', '-Wshadow', get_option('werror') ? '-Werror' : [],
                  '-I', meson.current_source_dir()]
shader_headers = files('shader.h')

shader_objects = []
foreach name, flags : shader_flags
  foreach target : shader_targets
    recipe = target in known_targets ? [target, []] : borrowed_targets[target]
    stem = '-'.join(name, target, recipe[0])
    shader_objects += custom_target(stem + '.co',
      input: name + '.c',
      output: stem + '.co',
      depfile: stem + '.d',
      command: [shader_command, flags, '-mcpu=' + recipe[0], recipe[1], '-MD', '-MF', '@DEPFILE@', '@INPUT@',
                '-o', '@OUTPUT@'])
  endforeach
endforeach

shader_table = custom_target('shader_table.c',
  output: 'shader_table.c',
  command: [find_program('table.sh'), embed, shader_objects],
  capture: true)
