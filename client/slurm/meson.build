client_slurm_uses = [client_output]
client_slurm_lib = static_library('client_slurm',
  'cgroup.c',
  'conf.c',
  'devices.c',
  'gres.c',
  'hooks.c',
  'naming.c',
  'scontrol.c',
  c_args: strict, dependencies: client_slurm_uses)
client_slurm = declare_dependency(link_with: client_slurm_lib, dependencies: client_slurm_uses)

foreach verb : ['prolog', 'epilog']
  configure_file(input: 'slurm-hook.in', output: 'slurm-' + verb,
    configuration: {'bindir': prefix / get_option('bindir'), 'verb': verb},
    install_dir: libexecdir, install_mode: 'rwxr-xr-x')
endforeach
