cmocka = dependency('cmocka')

tree = declare_dependency(dependencies: probe, link_with: static_library('tree', 'tree.c', dependencies: [probe, cmocka],
  c_args: '-DDEFAULT_RECORDINGS="@0@"'.format(meson.project_source_root() / '../shared/sysfs')))

mock_kfd = declare_dependency(sources: files('mock_kfd.c'), dependencies: session,
  link_args: '-Wl,--wrap=ioctl,--wrap=mmap64,--wrap=epoll_ctl')

# NAME is built from NAME_test.c.
unit_tests = {
  'broker': [client, mock_kfd],
  'frame': [proto],
  'history': [history],
  'ledger': [session, host],
  'line': [policy],
  'sharing': [policy],
  'control': [host, tree],
  'power': [host, tree],
  'probe': [tree],
  'recordings': [tree],
  'code_object': [kfd, test_kernels],
  'compute': [kfd, tree],
  'config': [config],
  'quantity': [proto],
  'relay': [kfd],
  'sandbox': [kfd],
  'sdma': [proto],
  'shader': [interpreter, samples],
  'sweep': [kfd, interpreter, declare_dependency(sources: 'sweep_bench.c')],
}

# They run under the sanitizers. Elsewhere they are known to the linter, and not built.
sanitized = get_option('b_sanitize') != 'none'
foreach name, dependencies : unit_tests
  program = executable(name + '_test', name + '_test.c', include_directories: top, dependencies: [cmocka, dependencies],
    build_by_default: sanitized)
  if sanitized
    test(name, program)
  endif
endforeach

subdir('policy')
