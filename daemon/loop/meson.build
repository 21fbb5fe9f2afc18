uses = [host_process, dependency('libevent_core'), dependency('libsystemd')]
loop = declare_dependency(dependencies: uses, link_with: static_library('loop',
  'backlog.c',
  'log.c',
  'loop.c',
  'pid_watch.c',
  'service_manager.c',
  'wall_clock.c',
  c_args: strict, dependencies: uses))
