# FOLDER/NAME is built from FOLDER/NAME_test.c. The folders follow the source.
unit_tests = {
  'client/broker': [client, mock_kfd, declare_dependency(link_args: '-Wl,--wrap=getrlimit64')],
  'proto/frame': [proto],
  'store/history': [report],
  'worker/memory_accounting': [worker_server, host],
  'policy/waitlist': [policy],
  'policy/sharing': [policy],
  'host/control': [host, tree],
  'host/power': [host, tree],
  'probe/probe': [tree],
  'probe/recordings': [tree],
  'worker/code_object': [worker_code, test_kernels],
  'worker/compute': [worker_relay, tree],
  'config/config': [config],
  'base/calendar': [proto],
  'base/quantity': [proto],
  'worker/relay': [worker_relay],
  'worker/sandbox': [worker_sandbox],
  'proto/sdma': [proto],
  'emulator/shader': [interpreter, samples],
  'worker/scrub': [worker_scrub, interpreter, declare_dependency(sources: 'worker/scrub_rig.c')],
}

# They run under the sanitizers. Elsewhere they are known to the linter, and not built.
sanitized = get_option('b_sanitize') != 'none'
threaded_tests = []
foreach path, dependencies : unit_tests
  name = path.split('/')[1]
  program = executable(name + '_test', path + '_test.c', include_directories: top, dependencies: [cmocka, dependencies],
    build_by_default: sanitized)
  if name in ['broker', 'relay']
    threaded_tests += program
  endif
  if sanitized
    test(path, program)
  endif
endforeach

subdir('policy')
