"""A tenant's program for the power and isolation tests. It answers each line of its input with a line."""

import ctypes
import fcntl
import os
import struct
import sys

LEVELS = ("none", "standard", "min_sclk", "min_mclk", "peak")
DRM_IOCTL_AMDGPU_CTX = 0xC0106442
ALLOC_CTX, SET_STABLE_PSTATE = 1, 6
GPUVALET_BROKERED = 2


class Client:
    def __init__(self):
        self.lease = ctypes.c_void_p()
        self.library = ctypes.CDLL("libgpuvalet.so.0")
        self.library.gpuvalet_error.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if (error := getattr(self.library, f"gpuvalet_{name}")(*arguments)) < 0:
            raise OSError(-error, self.library.gpuvalet_error().decode())

    def broker(self, gpus):
        request = ctypes.c_void_p()
        self.call("request_new", ctypes.byref(request))
        self.call("request_set_gpus", request, gpus.encode())
        self.call("lease_acquire", GPUVALET_BROKERED, request, ctypes.byref(self.lease))

    def power(self, level):
        self.call("lease_set_power", self.lease, LEVELS.index(level))

    def profile(self, node, level):
        """What a profiler does, with no word to gpuvalet. Its context lasts until this program ends."""
        fd = os.open(node, os.O_RDWR)
        context, = struct.unpack_from("I", fcntl.ioctl(fd, DRM_IOCTL_AMDGPU_CTX, struct.pack("4I", ALLOC_CTX, 0, 0, 0)))
        fcntl.ioctl(fd, DRM_IOCTL_AMDGPU_CTX, struct.pack("4I", SET_STABLE_PSTATE, LEVELS.index(level), context, 0))


def command(*before):
    return [*before, "python3", "-IS", __file__]


def ask(process, line):
    """Returns "ok", or the errno's number and its message."""
    process.send_line(line)
    return process.expect(r"^answer: (.*)\n")[1]


if __name__ == "__main__":
    client = Client()
    for verb, *words in map(str.split, sys.stdin):
        try:
            getattr(client, verb)(*words)
            print("answer: ok", flush=True)
        except OSError as error:
            print(f"answer: {error.errno} {error.strerror}", flush=True)
