# Only build/fuzz has libFuzzer. Elsewhere the targets are known to the linter, and not built.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

everywhere = ['malloc', 'calloc', 'realloc', 'reallocarray', 'strdup', 'getpwnam', 'getpwuid', 'getgrnam', 'getgrgid']
in_daemon = {
  'with': ['daemon.c', 'mutate.c'],
  'objects': gpuvaletd.extract_objects('daemon.c'),
  'uses': api,
  'mocks': ['task_spawn', 'spawn_self', 'close_in_child', 'process_signal', 'process_open', 'pidref_open',
            'pidref_open_quickly', 'proc_scan_descriptors', 'file_write', 'event_base_dispatch', 'getrandom',
            'getsockopt', 'poll', 'deadline_after', 'deadline_left'],
}

# NAME is built from targets/NAME.c. fuzzing.py and seeds.py have an entry for each too.
fuzz_targets = {
  'daemon_requests': in_daemon,
  'stored_state': in_daemon,
  'daemon_replies': {'with': ['mutate.c', 'output.c'], 'uses': [cli, client],
                     'mocks': ['connect', 'deadline_left', 'timerfd_settime']},
  'worker_requests': {'with': ['mutate.c'], 'uses': [mock_kfd, test_kernels]},
  'worker_replies': {'with': ['mutate.c', 'output.c'], 'uses': client, 'mocks': ['deadline_left']},
  'code_object': {'uses': [worker_code, test_kernels]},
  'configuration': {'uses': config},
  'history': {'with': ['output.c'], 'uses': [cli, client, store]},
  'slurm_configuration': {'with': ['mutate.c'], 'uses': [cli, client], 'mocks': ['fopen64']},
  'container_configuration': {'uses': container, 'mocks': ['stat64']},
  'kubelet_calls': {'uses': [kubelet, client]},
  'kubelet_documents': {'uses': [kubelet, client]},
  'domain_xml': {'uses': client_libvirt},
  'engine_command': {'with': ['output.c'], 'uses': [cli, client], 'mocks': ['connection_ask']},
  'topology': {'with': ['mutate.c', 'output.c'], 'uses': [host, worker_kfd, client]},
  'subordinate_uids': {'uses': probe},
  'user_queues': {'uses': host},
  'words': {'with': ['output.c'], 'uses': [client, probe]},
}

# These are compiled once, and not for each target.
shared_sources = ['driver.c', 'users.c', 'mutate.c', 'output.c']
shared = static_library('fuzz_shared', shared_sources, dependencies: proto, build_by_default: false)

fuzzers = []
foreach name, target : fuzz_targets
  link_args = fuzzing ? ['-fsanitize=fuzzer'] : []
  foreach mock : everywhere + target.get('mocks', [])
    link_args += '-Wl,--wrap=' + mock
  endforeach
  sources = ['targets' / name + '.c']
  objects = []
  foreach source : ['driver.c', 'users.c'] + target.get('with', [])
    if source in shared_sources
      objects += shared.extract_objects(source)
    else
      sources += source
    endif
  endforeach
  fuzzers += executable(name, sources,
    objects: [objects, target.get('objects', [])], dependencies: [proto, target['uses']], link_args: link_args,
    build_by_default: false)
endforeach
alias_target('fuzzers', fuzzers)
