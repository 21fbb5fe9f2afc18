"""The emulated GPUs' own log and their faults, with the calls to the driver merged in. See docs/emulator.md."""

import collections
import functools
import os
import select
import time

from tests.support.guest.driver_trace import DriverTrace
from tests.support.testkit import TIMEOUT

PORT = "/dev/virtio-ports/emulator"


class Event(dict):
    """`seq`, `name` and the event's keys, as items or attributes. Decimal values are numbers."""

    def __getattr__(self, key):
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None

    @property
    def line(self):
        keys = (f"{key}={value}" for key, value in self.items() if key not in ("seq", "name", "ms"))
        return " ".join([str(self.seq), self.name, *keys])

    def matches(self, name, fields):
        return name in (None, self["name"]) and all(self.get(key) == value for key, value in fields.items())


class GpuLog:
    """Sees the events since forget()."""

    def __init__(self):
        self.port = os.open(PORT, os.O_RDWR)
        self.unread, self.lines, self.lines_taken = b"", collections.deque(), 0
        self.all, self.start, self.owners = [], 0, {}
        self.trace = DriverTrace()
        self.command(f"count-at {self.trace.counter_address}")

    def add(self, name, keys):
        """A GPU knows a process only by its PASID."""
        if name == "pasid":
            self.owners[keys["pasid"]] = {"pid": keys["pid"], "uid": keys["uid"]}
        else:
            self.all.append(Event(keys, seq=len(self.all), name=name, **self.owners.get(keys.get("pasid"), {})))

    def receive(self):
        if not select.select([self.port], [], [], TIMEOUT)[0]:
            raise AssertionError("The emulator does not answer")
        *whole, self.unread = (self.unread + os.read(self.port, 1 << 16)).split(b"\n")
        self.lines.extend(whole)

    def take_lines(self, last):
        while self.lines_taken < last:
            while not self.lines:
                self.receive()
            _, name, *pairs = self.lines.popleft().decode().split()
            self.lines_taken += 1
            self.add(name, {key: int(value) if value.isdecimal() else value
                            for key, value in (pair.split("=", 1) for pair in pairs)})

    def catch_up(self):
        """The count is read first, so that no call which came before one of those lines is still to come."""
        last = self.trace.gpu_events()
        for lines_before, name, keys in self.trace.read():
            self.take_lines(lines_before)
            self.add(name, keys)
        self.take_lines(last)

    def forget(self):
        self.start = self.mark().seq

    def events(self, name=None, after=None, **fields):
        """The events of that name with those values, in order; with `after`, only those later than that event."""
        self.catch_up()
        return [event for event in self.all[max(self.start, after.seq + 1 if after else 0):]
                if event.matches(name, fields)]

    def wait(self, name, after=None, timeout=TIMEOUT, **fields):
        """Returns the first such event, waiting for it if need be."""
        deadline = time.monotonic() + timeout
        while not (found := self.events(name, after, **fields)):
            if not self.lines and not select.select([self.port, self.trace.fd], [], [],
                                                    max(deadline - time.monotonic(), 0))[0]:
                raise AssertionError(f"The log never had {name} with {fields}")
        return found[0]

    def mark(self):
        """Adds and returns an event, for use as `after`."""
        self.catch_up()
        self.add("mark", {})
        return self.all[-1]

    def command(self, line):
        since = self.mark()
        os.write(self.port, f"{line}\n".encode())
        if self.wait("done", after=since).refused:
            raise AssertionError(f"The emulator refused: {line}")
        return since

    def fault(self, pci, name, value=1):
        self.command(f"fault {pci} {name} {value}")

    def clear_faults(self):
        self.command("mend")

    def find(self, pci, word):
        """How many pages of the GPU's VRAM begin with that word, allocated or not, and how often it is in GDS."""
        found = self.wait("found", after=self.command(f"find {pci} {word}"))
        return found.pages, found.gds

    def tail(self, lines=40):
        return "\n".join(event.line for event in self.events()[-lines:])


# The port can be open only once.
shared = functools.cache(GpuLog)
