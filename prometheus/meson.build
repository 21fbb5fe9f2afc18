install_data('gpuvalet.rules.yml', install_dir: get_option('datadir') / 'gpuvalet/prometheus', install_mode: 'rw-r--r--')
