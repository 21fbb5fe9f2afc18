embed = find_program('embed.sh')

# The gate takes the first, and the shaders the newest that can make them.
clangs = []
foreach suffix : ['', '-24', '-23', '-22', '-21', '-20', '-19', '-18', '-17', '-16', '-15', '-14']
  clang = find_program('clang' + suffix, required: false)
  if clang.found()
    clangs += clang
  endif
endforeach

subdir('policy')
subdir('worker/shaders')
subdir('host')
subdir('worker')
subdir('config')
subdir('loop')
subdir('store')
subdir('launcher')
subdir('tasks')
subdir('ipc')
subdir('state')
subdir('report')
subdir('engine')
subdir('providers')
subdir('api')

gpuvaletd = executable('gpuvaletd', 'main.c', 'daemon.c',
  c_args: strict, dependencies: api, install: true, install_dir: get_option('sbindir'))
