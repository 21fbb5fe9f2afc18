"""The emulated GPUs' own log and their faults, with the calls to the driver merged in.

The GPUs' events, with their keys besides pci. The first six entries also have partition, engine, doorbell and pasid,
and the pid and uid of that PASID's owner.
    work (bytes, and items for a kernel): A process's queue ran packets, or a kernel ring began its submission. It is
        logged before a fence shows it.
    scratch (waves, wave_bytes, lane_bytes, xcc_bytes, descriptor): What a queue says of its scratch memory, as a kernel
        that needs it starts.
    waves_ended, waves_saved, waves_restored: A kernel ends, is preempted, or goes on.
    process_switch (cleaned, why): Under isolation, another process gets the partition.
    vm_fault, bad_packet, bad_shader (address; header; why, pc, encoding): A queue stops.
    preemption_failed, queue_reset: A queue would not stop, or was reset alone.
    clean_start, clean (partition; cleaned, why): The cleaner's packet reaches a partition's first XCC, or has run on
        its last. why is firmware, noop, waves or -.
    clock (min, max, memory, determinism): A clock limit is set.
    partition (count): The GPU is partitioned.
    reset (failed): The GPU is reset.
    memory_error (deferred): A memory error is put in a machine-check bank.
    sleep, wake: Runtime power management switches a Radeon off or on.
    unplug, plug: The unplugged fault begins or ends.

Calls to the driver, with their keys besides pid, uid and ms:
    open, close (pci, partition, node): A DRM file is opened, or its last reference goes.
    kfd_open, kfd_release: /dev/kfd is opened; KFD has destroyed the queues of a process that exited.
    acquire_vm, xnack (pci, partition; enabled): Those ioctls return.
    queue_create, queue_destroy, pause, resume (pci, partition, type, queue): Those ioctls return. A DRM user queue has
        only queue_create, with type=user and page_uses: how many queues its doorbell page has had.
    isolation (pci, partition, value): enforce_isolation was written.
    power (pci, level, errno): power_dpm_force_performance_level was written.
    write_begin, write_end (pci, file, errno): Around a write to run_cleaner_shader or current_compute_partition.

Faults:
    cleaner_noop: The cleaner's packet completes and cleans nothing.
    cleaner_hang: The cleaner's packet waits.
    wipe_noop: The fills with which the driver clears VRAM write nothing.
    fill_noop, gds_noop: A process's job on a kernel ring writes no zeroes to memory, or to GDS.
    ring_hang: A process's submission to a kernel ring waits.
    hung_queue: The value is a PASID. That process's queues cannot be preempted while they have work.
    scheduler_hang: The scheduler does not answer a request to unmap queues.
    user_queue_noop: MES accepts a DRM user queue and never maps it.
    clocks_refused: The power controller refuses every clock limit.
    reset_fails: The power controller refuses a reset.
    error_unannounced: A deferred memory error raises no interrupt, so the driver finds it only when it asks.
    eeprom_silent: The EEPROM with the table of bad pages reads as zeroes, and takes no write.
    unplugged: Registers and the configuration space read as all ones, and no queue runs.

The command `find PCI WORD` logs how many pages of VRAM begin with that word, and how often it is in GDS.
`count-hdp-flushes PCI` logs how often an MI300X's HDP has been flushed through the register that the driver remaps.
On a GPU with RAS, `corrected-error PCI ADDRESS` and `deferred-error PCI ADDRESS` make a memory error there.
"""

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

    def hdp_flushes(self, pci):
        return self.wait("hdp_flushes", after=self.command(f"count-hdp-flushes {pci}"))["count"]

    def tail(self, lines=40):
        return "\n".join(event.line for event in self.events()[-lines:])


# The port can be open only once.
shared = functools.cache(GpuLog)
