pam = dependency('pam', required: false)
if not pam.found()
  pam = cc.find_library('pam')
endif

# PAM and pam-auth-update each look in one place, whatever the prefix.
pam_libdir = prefix / get_option('libdir')
pam_profile_dir = prefix / get_option('datadir') / 'pam-configs'
if get_option('integrate')
  pam_profile_dir = '/usr/share/pam-configs'
  if prefix != '/usr'
    pam_libdir = '/usr' / get_option('libdir')
  endif
  if pam.type_name() == 'pkgconfig'
    pam_libdir = pam.get_variable('libdir', default_value: pam_libdir)
  endif
endif

shared_library('pam_gpuvalet', 'pam_gpuvalet.c',
  name_prefix: '',
  c_args: strict,
  dependencies: [client_ipc, pam],
  link_args: '-Wl,--exclude-libs,ALL',
  install: true,
  install_dir: pam_libdir / 'security')
install_data('gpuvalet.pam-config', rename: 'gpuvalet', install_dir: pam_profile_dir, install_mode: 'rw-r--r--')
