"""A program on AMD's ROCr or HIP: `rocm_client.py hsa|hip` uses each GPU, and prints their addresses by index."""

import contextlib
import ctypes
import json
import os
import struct
import sys
from ctypes import byref, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

LIBRARIES = "/mnt/rocm/lib"
SIZE = 3 * 2**20 + 4096
SHADED = 40000  # bytes that shaders fill, copy and add

# From hsa.h and hsa_ext_amd.h.
AGENT_NAME, AGENT_DEVICE, AGENT_BDF, AGENT_DOMAIN = 0, 17, 0xA006, 0xA00F
DEVICE_GPU = 1
POOL_SEGMENT, POOL_ALLOCATABLE = 0, 5
SEGMENT_GLOBAL = 0
CONDITION_LESS, WAIT_BLOCKED = 2, 0
KERNEL_DISPATCH, BARRIER_AND = 2, 3
PROFILE_FULL, ROUND_NEAR = 1, 2
SYMBOL_KERNEL_OBJECT = 22

# From hip_runtime_api.h.
HIP_NO_DEVICE = 100


class Queue(ctypes.Structure):
    _fields_ = [("type", c_uint32), ("features", c_uint32), ("packets", c_void_p), ("doorbell", c_uint64)]


class Library:
    """Its functions end the program unless they return 0."""

    def __init__(self, name):
        self.unchecked = ctypes.CDLL(f"{LIBRARIES}/{name}")

    def __getattr__(self, name):
        def call(*arguments):
            if status := getattr(self.unchecked, name)(*arguments):
                sys.exit(f"{name} failed with {status:#x}")
        return call


class Hsa:
    def __init__(self):
        self.hsa = Library("libhsa-runtime64.so.1")
        # With /dev/kfd refused, ROCr's way to say that there is no GPU is HSA_STATUS_ERROR_OUT_OF_RESOURCES.
        status = self.hsa.unchecked.hsa_init()
        if status not in (0, 0x1008):
            sys.exit(f"hsa_init failed with {status:#x}")
        agents = [] if status else self.collect(self.hsa.hsa_iterate_agents)
        self.gpus = [agent for agent in agents if self.ask(agent, AGENT_DEVICE) == DEVICE_GPU]
        self.cpus = [agent for agent in agents if agent not in self.gpus]

    @staticmethod
    def collect(iterate, *arguments):
        found = []
        note = ctypes.CFUNCTYPE(c_int, c_uint64, c_void_p)(lambda handle, _: found.append(c_uint64(handle)) or 0)
        iterate(*arguments, note, None)
        return found

    def ask(self, handle, attribute, function="hsa_agent_get_info"):
        value = c_uint32()
        getattr(self.hsa, function)(handle, attribute, byref(value))
        return value.value

    def address(self, gpu):
        location = self.ask(gpu, AGENT_BDF)
        return f"{self.ask(gpu, AGENT_DOMAIN):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"

    def allocate(self, owner, user):
        pool = next(pool for pool in self.collect(self.hsa.hsa_amd_agent_iterate_memory_pools, owner)
                    if self.ask(pool, POOL_SEGMENT, "hsa_amd_memory_pool_get_info") == SEGMENT_GLOBAL
                    and self.ask(pool, POOL_ALLOCATABLE, "hsa_amd_memory_pool_get_info"))
        memory = c_void_p()
        self.hsa.hsa_amd_memory_pool_allocate(pool, c_size_t(SIZE), 0, byref(memory))
        self.hsa.hsa_amd_agents_allow_access(1, byref(user), None, memory)
        return memory

    @contextlib.contextmanager
    def awaited_signal(self):
        done = c_uint64()
        self.hsa.hsa_signal_create(c_int64(1), 0, None, byref(done))
        yield done
        while self.hsa.unchecked.hsa_signal_wait_scacquire(done, CONDITION_LESS, c_int64(1), c_uint64(-1), WAIT_BLOCKED):
            pass
        self.hsa.hsa_signal_destroy(done)

    def copy(self, to, to_agent, source, source_agent):
        with self.awaited_signal() as done:
            self.hsa.hsa_amd_memory_async_copy(to, to_agent, source, source_agent, c_size_t(SIZE), 0, None, done)

    def run_packet(self, gpu, packet):
        queue = ctypes.POINTER(Queue)()
        self.hsa.hsa_queue_create(gpu, 64, 0, None, None, -1, -1, byref(queue))
        with self.awaited_signal() as done:
            ctypes.memmove(queue.contents.packets, struct.pack("56sQ", packet, done.value), 64)
            self.hsa.unchecked.hsa_queue_store_write_index_screlease(queue, c_uint64(1))
            self.hsa.unchecked.hsa_signal_store_screlease(c_uint64(queue.contents.doorbell), c_int64(0))
        self.hsa.hsa_queue_destroy(queue)

    def load_kernel(self, gpu):
        name, reader, executable, symbol, kernel = ctypes.create_string_buffer(64), *(c_uint64() for _ in range(4))
        self.hsa.hsa_agent_get_info(gpu, AGENT_NAME, name)
        with open(f"/mnt/rocm/vector-add-{name.value.decode()}.co") as file:
            self.hsa.hsa_code_object_reader_create_from_file(file.fileno(), byref(reader))
        self.hsa.hsa_executable_create_alt(PROFILE_FULL, ROUND_NEAR, None, byref(executable))
        self.hsa.hsa_executable_load_agent_code_object(executable, gpu, reader, None, None)
        self.hsa.hsa_executable_freeze(executable, None)
        self.hsa.hsa_executable_get_symbol_by_name(executable, b"vector_add.kd", byref(gpu), byref(symbol))
        self.hsa.hsa_executable_symbol_get_info(symbol, SYMBOL_KERNEL_OBJECT, byref(kernel))
        return kernel.value

    def shade(self, gpu, host, device):
        """Fills VRAM with 1.5, copies that within VRAM, and adds the two into host memory."""
        count, twin, arguments = SHADED // 4, c_void_p(device.value + SHADED), host.value + SHADED
        self.hsa.hsa_amd_memory_fill(device, *struct.unpack("I", struct.pack("f", 1.5)), c_size_t(count))
        self.hsa.hsa_memory_copy(twin, device, c_size_t(SHADED))
        # The hidden arguments follow the kernel's own, and hold the workgroup's size.
        ctypes.memmove(arguments, struct.pack("3QI16xH", host.value, device.value, twin.value, count, 256), 46)
        self.run_packet(gpu, struct.pack("6H5I2Q", KERNEL_DISPATCH, 1, 256, 1, 1, 0, count, 1, 1, 0, 0,
                                         self.load_kernel(gpu), arguments))
        if ctypes.string_at(host, SHADED) != struct.pack("f", 3) * count:
            sys.exit(f"The sums from {self.address(gpu)} are wrong")

    def use(self, gpu):
        self.run_packet(gpu, bytes([BARRIER_AND]))
        cpu, data = self.cpus[0], os.urandom(SIZE)
        source, device, result = self.allocate(cpu, gpu), self.allocate(gpu, gpu), self.allocate(cpu, gpu)
        ctypes.memmove(source, data, SIZE)
        self.copy(device, gpu, source, cpu)
        self.copy(result, cpu, device, gpu)
        if ctypes.string_at(result, SIZE) != data:
            sys.exit(f"Other bytes came back from {self.address(gpu)}")
        self.shade(gpu, result, device)


class Hip:
    def __init__(self):
        self.hip = Library("libamdhip64.so.6")
        count = c_int()
        status = self.hip.unchecked.hipGetDeviceCount(byref(count))
        if status not in (0, HIP_NO_DEVICE):
            sys.exit(f"hipGetDeviceCount failed with {status}")
        self.gpus = range(count.value)

    def address(self, gpu):
        text = ctypes.create_string_buffer(32)
        self.hip.hipDeviceGetPCIBusId(text, len(text), gpu)
        return text.value.decode()

    def use(self, gpu):
        """No more than this, to be quick: for its first stream HIP compiles kernels. See programs/vector_add.hip."""
        device = c_void_p()
        self.hip.hipSetDevice(gpu)
        self.hip.hipMalloc(byref(device), c_size_t(SIZE))
        self.hip.hipFree(device)


def main(name):
    runtime = {"hsa": Hsa, "hip": Hip}[name]()
    for gpu in runtime.gpus:
        runtime.use(gpu)
    print(json.dumps([runtime.address(gpu) for gpu in runtime.gpus]))


if __name__ == "__main__":
    main(*sys.argv[1:])
