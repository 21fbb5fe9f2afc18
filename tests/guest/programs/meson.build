# Programs that guest tests run. They are on the guest's PATH.
kfd_headers = include_directories('../../../daemon/worker/kfd/compat')
executable('driver-probe', 'driver_probe.c', 'raw_kfd.c', include_directories: kfd_headers)
executable('shader-probe', 'shader_probe.c', 'raw_kfd.c', include_directories: kfd_headers, dependencies: samples)
executable('gpu-holder', 'gpu_holder.c', include_directories: '../../../daemon/worker/kfd/compat',
  dependencies: dependency('libdrm').partial_dependency(compile_args: true))
executable('kill-at', 'kill_at.c')
custom_target('driver_trace.bpf.o', input: 'driver_trace.bpf.c', output: 'driver_trace.bpf.o', build_by_default: true,
  command: [clangs[0], '-target', 'bpf', '-O2', '-g', '-Wall', gate_include_flags, '-c', '@INPUT@', '-o', '@OUTPUT@'])
executable('broker-client', 'broker_client.c', dependencies: [libgpuvalet, threads])
executable('compute-client', 'compute_client.c', dependencies: [libgpuvalet, test_kernels, threads])
executable('pipeline-client', 'pipeline_client.c', dependencies: [libgpuvalet, test_kernels])
executable('sharing-client', 'sharing_client.c', dependencies: [libgpuvalet, test_kernels])
executable('memory-client', 'memory_client.c', dependencies: libgpuvalet)
executable('runtime-client', 'runtime/buffers.c', 'runtime/event_loop.c', 'runtime/lease.c', 'runtime/main.c',
  'runtime/mistakes.c', 'runtime/restart.c', dependencies: [libgpuvalet, test_kernels, threads])
