"""A program on AMD's ROCr that keeps its first GPU open, and copies to it through SDMA at each line of input."""

import sys

import rocm_client

runtime = rocm_client.Hsa()
cpu, gpu = runtime.cpus[0], runtime.gpus[0]
runtime.use(gpu)
host, device = runtime.allocate(cpu, gpu), runtime.allocate(gpu, gpu)
print("ready", flush=True)
for _ in sys.stdin:
    runtime.copy(device, gpu, host, cpu)
    print("copied", flush=True)
