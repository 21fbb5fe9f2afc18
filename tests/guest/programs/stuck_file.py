"""A FUSE file that anyone may open, and whose close never returns."""

import contextlib
import errno
import os
import pathlib
import struct
import subprocess
import threading

INIT, OPEN, FLUSH, INTERRUPT = 26, 14, 25, 36
ANSWERS = {INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096), OPEN: bytes(16)}


class StuckFile:
    path = pathlib.Path("/tmp/stuck")

    def __init__(self):
        self.closing = threading.Event()
        self.path.touch()
        self.device = os.open("/dev/fuse", os.O_RDWR)
        subprocess.run(["mount", "-i", "-t", "fuse", "stuck", self.path, "-o",
                        f"fd={self.device},rootmode=100666,user_id=0,group_id=0,allow_other"],
                       pass_fds=[self.device], check=True)
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while request := os.read(self.device, 1 << 17):
                _, operation, number = struct.unpack_from("IIQ", request)
                answer = ANSWERS.get(operation, b"")
                if operation == FLUSH:
                    self.closing.set()
                elif operation != INTERRUPT:
                    os.write(self.device, struct.pack("IiQ", 16 + len(answer), 0 if answer else -errno.ENOSYS, number)
                             + answer)
        os.close(self.device)

    def let_go(self):
        subprocess.run(["umount", "--force", "--lazy", "--no-canonicalize", self.path], check=True)
