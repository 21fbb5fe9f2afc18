executable('policy-model', 'bookings.c', 'cluster.c', 'helpers.c', 'main.c', 'waiting.c', 'usage.c', 'world.c', dependencies: policy)
