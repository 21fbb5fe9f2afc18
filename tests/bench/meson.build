executable('page-faults', 'page_faults.c', c_args: '-fno-builtin', override_options: ['b_sanitize=none'])

# For ./dev bench.
bench = declare_dependency(dependencies: proto,
  link_with: static_library('bench', 'rounds.c', 'calls.c', dependencies: proto))
executable('bench-requests', 'requests.c', 'peers.c', dependencies: bench)
executable('bench-server', 'servers.c', dependencies: bench)
executable('bench-flood', 'flood.c', dependencies: bench)
executable('bench-doorbell', 'doorbell.c', dependencies: [bench, worker_relay])
executable('bench-gate', 'gate.c', dependencies: [bench, host])
executable('bench-handover', 'handover.c', dependencies: [bench, host])
executable('bench-services', 'services.c', dependencies: tasks_jobs)
executable('bench-wipe', 'wipe.c', dependencies: [bench, host])
executable('bench-launch', 'launch.c', dependencies: [bench, probe, worker_code, worker_relay, libgpuvalet])
