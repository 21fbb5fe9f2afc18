embed = find_program('embed.sh')

# The gate takes the first, and the shaders the newest that can make them.
clangs = []
foreach suffix : ['', '-24', '-23', '-22', '-21', '-20', '-19', '-18', '-17', '-16', '-15', '-14']
  clang = find_program('clang' + suffix, required: false)
  if clang.found()
    clangs += clang
  endif
endforeach

subdir('policy')
subdir('worker/shaders')
subdir('host')
subdir('worker')
subdir('store')

config_dependencies = [probe, proto, dependency('inih')]
config_lib = static_library('config',
  'config/config.c',
  'config/keys.c',
  'config/lines.c',
  'config/load.c',
  'config/names.c',
  'config/print.c',
  c_args: strict, dependencies: config_dependencies)
config = declare_dependency(link_with: config_lib, dependencies: config_dependencies)

history_lib = static_library('history',
  'report/history_feed.c',
  'store/history_answer.c',
  'store/history_digest.c',
  'store/history_disk.c',
  'store/history_files.c',
  'store/history_line.c',
  'store/history_trim.c',
  c_args: strict, dependencies: [probe, proto, threads])
history = declare_dependency(link_with: history_lib, dependencies: [probe, proto, threads])

server_sources = files(
  'engine/lease/access.c',
  'state/user.c',
  'engine/dispatch.c',
  'engine/lease/grant.c',
  'engine/lease/wipe.c',
  'tasks/machine/gate_install.c',
  'report/audit.c',
  'loop/backlog.c',
  'providers/external.c',
  'tasks/clean/canary.c',
  'tasks/machine/cdi.c',
  'engine/lease/handover.c',
  'loop/wall_clock.c',
  'ipc/closer.c',
  'engine/lease/kept_memory.c',
  'report/counters.c',
  'report/describe.c',
  'engine/machine/device_watch.c',
  'engine/machine/drains.c',
  'engine/lease/eviction.c',
  'engine/machine/history.c',
  'ipc/caller.c',
  'engine/machine/inventory.c',
  'engine/lease/isolation.c',
  'tasks/common/worker_launch.c',
  'ipc/listener.c',
  'loop/log.c',
  'engine/machine/directory.c',
  'state/device_names.c',
  'ipc/send_queue.c',
  'engine/lease/timeslice.c',
  'ipc/connection.c',
  'engine/lease/power.c',
  'state/receipt.c',
  'state/records.c',
  'state/records_load.c',
  'api/redact.c',
  'engine/machine/discovery.c',
  'engine/machine/repartition.c',
  'api/acquire.c',
  'api/admin.c',
  'api/receipt.c',
  'api/release.c',
  'api/requests.c',
  'engine/machine/resets.c',
  'engine/lease/scan.c',
  'daemon.c',
  'providers/services.c',
  'providers/login.c',
  'host/process/spawn.c',
  'state/device.c',
  'api/status.c',
  'store/store.c',
  'engine/machine/status_scan.c',
  'tasks/clean/scrub_runner.c',
  'engine/core/task_runner.c',
  'api/notify.c',
  'state/lease.c',
  'tasks/lease/terminals.c',
  'ipc/fair_queue.c',
  'engine/lease/usage.c',
  'state/verification.c',
  'engine/machine/pid_check.c',
  'report/warnings.c',
  'tasks/clean/wipe.c',
  'engine/lease/broker.c',
  'engine/lease/worker_terms.c',
)
server_dependencies = [declare_dependency(link_with: state_schema_lib, sources: state_schema[1]),
  config, history, host, policy, proto, threads, dependency('libevent_core'), dependency('libsystemd'),
  dependency('json-c', version: '>= 0.14')]

gpuvaletd = executable('gpuvaletd', 'main.c', server_sources,
  c_args: strict,
  dependencies: server_dependencies,
  install: true,
  install_dir: get_option('sbindir'))
