# Limits the system calls that the worker can make and the descriptors that it can be sent.
uses = [worker_kfd, dependency('libseccomp', version: '>= 2.5')]
worker_sandbox_lib = static_library('worker_sandbox',
  'fd_filter.c',
  'syscall_filter.c',
  c_args: strict, dependencies: uses)
worker_sandbox = declare_dependency(link_with: worker_sandbox_lib, dependencies: uses)
