"""Talks to lease-driver (tests/native/programs/lease_driver.c), which makes one call of libgpuvalet for each line."""

import types

NATIVE, RESERVATION, BATCH, CONTAINER, POD = 1, 4, 5, 6, 7
WAITING, ACTIVE, ENDED = 1, 2, 3
RELEASED, REFUSED, EXPIRED, REVOKED = 1, 2, 3, 4
THREADS = 8


class LeaseDriver:
    def __init__(self, case, program="lease-driver", **options):
        self.process = case.spawn(program if isinstance(program, list) else [program], **options)
        self.error = ""

    def send(self, *words):
        self.process.send_line(" ".join(map(str, words)))

    def result(self):
        answer = self.process.expect(r"^= (-?\d+) (.*)\n")
        self.error = answer[2]
        return int(answer[1])

    def call(self, *words):
        self.send(*words)
        return self.result()

    def must(self, *words):
        if (result := self.call(*words)) < 0:
            raise AssertionError(f"{words} failed with {result}: {self.error}")
        return result

    def show(self):
        """The lease's id, place, cause, reason, and gpus as [id, address, render minor]."""
        self.send("show")
        shown = self.process.expect(r"^lease (\d+) place (\d+) cause (\d+) gpus(.*?) reason (.*)\n")
        self.result()
        return types.SimpleNamespace(id=int(shown[1]), place=int(shown[2]), cause=int(shown[3]), reason=shown[5],
                                     gpus=[gpu.split("=") for gpu in shown[4].split()])
