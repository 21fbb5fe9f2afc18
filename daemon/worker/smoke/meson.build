executable('kfd-smoke', 'main.c', 'scrub.c', 'vector_add.c',
  c_args: strict, dependencies: [worker_clean, worker_relay], install: true)
