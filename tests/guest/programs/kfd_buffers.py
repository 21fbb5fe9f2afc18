"""kfd_buffers.py GPU_ID RENDER_NODE: a KFD process with no code of gpuvalet's, which obeys one command a line.

allocate SIZE and import BUFFER print the new buffer's number, free BUFFER prints it back, and size BUFFER prints the size
of the dma-buf that it is exported as."""

import fcntl
import itertools
import os
import struct
import sys

ACQUIRE_VM, ALLOCATE, FREE, IMPORT, EXPORT = 0x40084B15, 0xC0284B16, 0x40084B17, 0xC0184B1D, 0xC0104B24
WRITABLE_GTT = 1 << 31 | 2


class Process:
    def __init__(self, case, gpu_id, render_node):
        self.process = case.spawn(["python3", __file__, gpu_id, render_node])

    def ask(self, command, number):
        self.process.send_line(f"{command} {number}")
        return int(self.process.expect(r"^(\d+)\n")[1])

    def free_one_of_two(self):
        """Returns an import whose GEM handle is free for the next allocation, and goes again when that is freed."""
        own = self.ask("allocate", 4096)
        imported = self.ask("import", own)
        self.ask("free", own)
        return imported


def main():
    gpu, kfd, addresses = int(sys.argv[1]), os.open("/dev/kfd", os.O_RDWR), itertools.count(1 << 30, 1 << 30)

    def call(request, form, *values):
        return struct.unpack(form, fcntl.ioctl(kfd, request, struct.pack(form, *values)))

    def export(buffer):
        return call(EXPORT, "QII", buffer, 0, 0)[2]

    commands = {"allocate": lambda size: call(ALLOCATE, "QQQQII", next(addresses), size, 0, 0, gpu, WRITABLE_GTT)[2],
                "import": lambda buffer: call(IMPORT, "QQII", next(addresses), 0, gpu, export(buffer))[1],
                "free": lambda buffer: call(FREE, "Q", buffer)[0],
                "size": lambda buffer: os.lseek(export(buffer), 0, os.SEEK_END)}
    call(ACQUIRE_VM, "II", os.open(sys.argv[2], os.O_RDWR), gpu)
    for command, number in map(str.split, sys.stdin):
        print(commands[command](int(number)), flush=True)


if __name__ == "__main__":
    main()
