cmocka = dependency('cmocka')

tree = declare_dependency(dependencies: probe, link_with: static_library('tree', 'tree.c', dependencies: [probe, cmocka],
  c_args: '-DDEFAULT_RECORDINGS="@0@"'.format(meson.project_source_root() / '../shared/sysfs')))

mock_kfd = declare_dependency(sources: files('mock_kfd.c'), dependencies: worker_server,
  link_args: ['-Wl,--wrap=ioctl,--wrap=mmap64,--wrap=epoll_ctl',
              '-Wl,--wrap=drmIoctl,--wrap=drmPrimeFDToHandle,--wrap=drmCloseBufferHandle'])

# NAME is built from NAME_test.c.
unit_tests = {
  'broker': [client, mock_kfd],
  'frame': [proto],
  'history': [history],
  'ledger': [worker_server, host],
  'line': [policy],
  'sharing': [policy],
  'control': [host, tree],
  'power': [host, tree],
  'probe': [tree],
  'recordings': [tree],
  'code_object': [worker_code, test_kernels],
  'compute': [worker_relay, tree],
  'config': [config],
  'quantity': [proto],
  'relay': [worker_relay],
  'sandbox': [worker_sandbox],
  'sdma': [proto],
  'shader': [interpreter, samples],
  'sweep': [worker_clean, interpreter, declare_dependency(sources: 'sweep_bench.c')],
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
