executable('kfd-smoke', 'main.c', 'scrub.c', 'vector_add.c',
  c_args: strict, dependencies: [worker_scrub, worker_relay], install: true)
