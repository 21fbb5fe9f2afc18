executable('policy-model', 'bookings.c', 'helpers.c', 'main.c', 'waiting.c', 'world.c', dependencies: policy)
