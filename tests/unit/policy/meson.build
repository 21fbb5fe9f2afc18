executable('policy-model', 'helpers.c', 'main.c', 'waiting.c', 'world.c', dependencies: policy)
