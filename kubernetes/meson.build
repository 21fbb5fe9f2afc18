manifest_dir = get_option('datadir') / 'gpuvalet' / 'kubernetes'
install_data('gpuvalet.yaml', install_dir: manifest_dir, install_mode: 'rw-r--r--')
install_data('examples/benchmark.yaml', 'examples/pod.yaml', 'examples/shared.yaml',
  install_dir: manifest_dir / 'examples', install_mode: 'rw-r--r--')
