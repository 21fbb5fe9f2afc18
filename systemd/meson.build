# systemd and udev look under /usr/local, but under no other prefix.
if get_option('integrate') and prefix != '/usr/local'
  unit_dir = dependency('systemd').get_variable('systemdsystemunitdir')
  generator_dir = dependency('systemd').get_variable('systemdsystemgeneratordir')
  rules_dir = dependency('udev').get_variable('udevdir') / 'rules.d'
else
  unit_dir = prefix / 'lib/systemd/system'
  generator_dir = prefix / 'lib/systemd/system-generators'
  rules_dir = prefix / 'lib/udev/rules.d'
endif

installed_paths = {
  'bindir': prefix / get_option('bindir'),
  'sbindir': prefix / get_option('sbindir'),
  'libexecdir': libexecdir,
}

install_data('gpuvalet.socket', 'run-gpuvalet_debugfs.mount', install_dir: unit_dir, install_mode: 'rw-r--r--')
install_data('gpuvalet.catalog', install_dir: prefix / 'lib/systemd/catalog', install_mode: 'rw-r--r--')
foreach unit : ['gpuvalet.service.in', 'gpuvalet-kubelet.service.in']
  configure_file(input: unit, output: '@BASENAME@', configuration: installed_paths, install_dir: unit_dir)
endforeach
configure_file(input: '72-gpuvalet.rules.in', output: '@BASENAME@', configuration: installed_paths,
  install_dir: rules_dir)

executable('gpuvalet-udev', 'udev_helper.c',
  c_args: strict, dependencies: [config, host], install: true, install_dir: libexecdir)
executable('gpuvalet-generator', 'generator.c',
  c_args: strict, dependencies: config, install: true, install_dir: generator_dir)

if get_option('integrate')
  meson.add_install_script('after-install.sh', files('gpuvalet.conf'))
endif
