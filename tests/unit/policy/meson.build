executable('policy-model', 'helpers.c', 'main.c', 'world.c', dependencies: policy)
