executable('policy-model', 'bookings.c', 'cluster.c', 'helpers.c', 'main.c', 'waiting.c', 'usage.c', 'vms.c', 'world.c', dependencies: policy)
