"""Who calls the real driver, as programs/driver_trace.bpf.c records it. gpu_log.py lists the events."""

import ctypes
import glob
import mmap
import os
import pathlib
import struct

from tests.support.guest import topology

PROGRAM = b"/opt/gpuvalet/driver_trace.bpf.o"
RECORD = struct.Struct("QQIIIIq128s")
OPEN, CLOSE, KFD_OPEN, KFD_RELEASE, KFD_IOCTL, PASID, WRITE_BEGIN, WRITE_END, DRM_IOCTL = range(9)
CREATE_QUEUE, DESTROY_QUEUE, UPDATE_QUEUE, ACQUIRE_VM, SET_XNACK_MODE = 0x02, 0x03, 0x07, 0x15, 0x21
GEM_CREATE = 0x40
QUEUE_TYPES = {0: "pm4", 2: "aql"}
NOWHERE = {"pci": "-", "partition": "-"}
FIRST_RENDER_MINOR = 128

libbpf = ctypes.CDLL("libbpf.so.1", use_errno=True)
Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def make(name, *arguments):
    function = getattr(libbpf, name)
    function.restype = ctypes.c_void_p
    if not (made := function(*arguments)):
        raise OSError(ctypes.get_errno(), f"{name} failed for the driver trace")
    return ctypes.c_void_p(made)


def physical_address(memory):
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    with open("/proc/self/pagemap", "rb", buffering=0) as pages:
        (entry,) = struct.unpack("Q", os.pread(pages.fileno(), 8, address // mmap.PAGESIZE * 8))
    return entry % (1 << 55) * mmap.PAGESIZE


def place_of(minor):
    """The nodes of a GPU's other partitions follow its own (amdgpu_xcp_dev_alloc). A card node has no partition."""
    prefix = "renderD" if minor >= FIRST_RENDER_MINOR else "card"
    place = {**NOWHERE, "node": f"{prefix}{minor}"}
    for first in range(minor, minor - 8, -1):
        if paths := glob.glob(f"/sys/bus/pci/drivers/amdgpu/*/drm/{prefix}{first}"):
            return {**place, "pci": paths[0].split("/")[-3], "partition": minor - first if prefix != "card" else "-"}
    return place


class DriverTrace:
    def __init__(self):
        self.object = make("bpf_object__open_file", PROGRAM, None)
        if error := libbpf.bpf_object__load(self.object):
            raise OSError(-error, "The driver trace cannot be loaded")
        self.shared = mmap.mmap(libbpf.bpf_object__find_map_fd_by_name(self.object, b"shared"), mmap.PAGESIZE)
        self.shared[0] = 0  # maps the page
        self.counter_address = physical_address(self.shared)
        self.records, self.places, self.minors, self.queues = [], {}, {}, {}
        self.page_uses = {}
        self.fd = libbpf.bpf_object__find_map_fd_by_name(self.object, b"records")
        self.callback = Callback(lambda _, data, size: self.records.append(ctypes.string_at(data, size)) or 0)
        self.ring = make("ring_buffer__new", self.fd, self.callback, None, None)
        for name in "on_open", "on_close", "on_release", "on_ioctl", "on_write", "on_written":
            self.attach(name)
        self.driver_link = None
        self.follow_driver()

    def attach(self, name):
        return make("bpf_program__attach", make("bpf_object__find_program_by_name", self.object, name.encode()))

    def follow_driver(self):
        if not self.driver_link and os.path.exists("/sys/module/amdgpu"):
            major, minor = map(int, pathlib.Path("/sys/class/kfd/kfd/dev").read_text().split(":"))
            struct.pack_into("I", self.shared, 8, major << 20 | minor)
            self.driver_link = self.attach("on_pasid")

    def leave_driver(self):
        """A program on one of its tracepoints keeps the module loaded."""
        libbpf.bpf_link__destroy(self.driver_link)
        self.driver_link = None

    def forget_places(self):
        self.places.clear()
        self.minors.clear()

    def gpu_events(self):
        return struct.unpack_from("Q", self.shared)[0]

    def place(self, minor):
        if minor not in self.places or self.places[minor]["pci"] == "-":
            self.places[minor] = place_of(minor)
        return self.places[minor]

    def place_of_gpu(self, gpu_id):
        if gpu_id not in self.minors:
            self.minors.update((node["gpu_id"], node["drm_render_minor"]) for node in topology.nodes())
        return self.place(self.minors[gpu_id]) if gpu_id in self.minors else NOWHERE

    def ioctl_events(self, pid, number, errno, data):
        """The offsets are those of the arguments in kfd_ioctl.h."""
        words = struct.unpack("32I", data)
        if number == UPDATE_QUEUE:
            yield "resume" if words[4] & 0xFF else "pause", {**self.queues.get((pid, words[2]), {}), "errno": errno}
        elif number == DESTROY_QUEUE:
            yield "queue_destroy", self.queues.get((pid, words[0]), {})
        elif number == SET_XNACK_MODE:
            yield "xnack", {"enabled": words[0], "errno": errno}
        elif errno:
            return
        elif number == CREATE_QUEUE:
            queue = {**self.place_of_gpu(words[9]), "type": QUEUE_TYPES.get(words[10], "sdma"), "queue": words[13]}
            self.queues[pid, words[13]] = queue
            yield "queue_create", queue
        elif number == ACQUIRE_VM:
            yield "acquire_vm", self.place_of_gpu(words[1])

    def drm_events(self, pid, number, data):
        """Counts the user queues that each new buffer is the doorbell page of. A call that frees one names no page."""
        words = struct.unpack("32I", data)
        if number == GEM_CREATE:
            self.page_uses[pid, words[0]] = 0
        elif page := words[3]:
            self.page_uses[pid, page] += 1
            yield "queue_create", {"type": "user", "page_uses": self.page_uses[pid, page]}

    def write_events(self, kind, errno, data):
        # A write to `remove` has freed the device's name.
        pci, file, text = (part.partition(b"\0")[0].decode(errors="replace").strip()
                           for part in (data[:16], data[16:64], data[64:]))
        if kind == WRITE_BEGIN:
            if file in ("run_cleaner_shader", "current_compute_partition"):
                yield "write_begin", {"pci": pci, "file": file}
        elif file == "enforce_isolation" and not errno:
            for partition, value in enumerate(text.split()):
                yield "isolation", {"pci": pci, "partition": partition, "value": int(value)}
        elif file == "power_dpm_force_performance_level":
            yield "power", {"pci": pci, "level": text, "errno": errno}
        elif file in ("run_cleaner_shader", "current_compute_partition"):
            yield "write_end", {"pci": pci, "file": file, "errno": errno}
        if file in ("current_compute_partition", "remove"):
            self.forget_places()

    def events_of(self, kind, pid, number, errno, data):
        if kind in (OPEN, CLOSE):
            return [("open" if kind == OPEN else "close", self.place(number))]
        if kind == KFD_OPEN:
            return [("kfd_open", {})]
        if kind == KFD_RELEASE:
            return [("kfd_release", {"pid": int(data.partition(b"\0")[0])})]
        if kind == DRM_IOCTL:
            return [] if errno else self.drm_events(pid, number, data)
        if kind == PASID:
            return [("pasid", {"pasid": number})]
        return self.ioctl_events(pid, number, errno, data) if kind == KFD_IOCTL else self.write_events(kind, errno, data)

    def read(self):
        """Yields what is new: how long the emulator's log was then, the event's name, and its keys."""
        libbpf.ring_buffer__consume(self.ring)
        records, self.records[:] = self.records[:], []
        for gpu_events, nanoseconds, kind, pid, uid, number, result, data in map(RECORD.unpack, records):
            for name, keys in self.events_of(kind, pid, number, max(-result, 0), data):
                yield gpu_events, name, {"pid": pid, "uid": uid, **keys, "ms": nanoseconds // 10**6}
