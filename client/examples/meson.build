executable('gpuvalet-copy-example', 'copy.c', c_args: strict, dependencies: libgpuvalet)
install_data('copy.c', install_dir: get_option('datadir') / 'doc' / 'gpuvalet' / 'examples')
executable('gpuvalet-vector-add-example', 'vector_add.c', c_args: strict, dependencies: libgpuvalet)
install_data('vector_add.c', 'vector_add_kernel.c', install_dir: get_option('datadir') / 'doc' / 'gpuvalet' / 'examples')
executable('gpuvalet-digits-example', 'digits.c', c_args: strict, dependencies: libgpuvalet)
executable('gpuvalet-digits-train-example', 'digits_train.c', c_args: strict,
  dependencies: meson.get_compiler('c').find_library('m'))
install_data('digits.c', 'digits.h', 'digits_kernel.c', 'digits_train.c',
  install_dir: get_option('datadir') / 'doc' / 'gpuvalet' / 'examples')
