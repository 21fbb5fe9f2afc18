"""Finds broken promises in the GPUs' log, and asks gpuvalet nothing."""

import collections

ROOT = 0
FIRST_WORKER_UID = 0x70760000


class Partition:
    def __init__(self):
        self.files = collections.Counter()  # open ones, by uid
        self.dirty_from = set()  # whose data it may have
        self.undisturbed = False  # a clean began with no tenant there, and has met none
        self.scrub_runners = set()  # workers that one of the daemon's helpers runs for a canary

    def tenants(self):
        return {uid for uid, count in self.files.items() if count > 0 and uid != ROOT}


class Judge:
    """A tenant is a uid, for whom having a GPU open counts as work, or a brokered lease's worker."""

    def __init__(self, events):
        self.gpus = collections.defaultdict(lambda: collections.defaultdict(Partition))
        self.former = collections.defaultdict(set)  # whose data a GPU had at its last switch, which any partition may get
        self.breaches = []
        self.handovers = 0
        for event in events:
            if event.name == "partition":
                self.switch(event)
            elif event.name in ("open", "close", "work", "clean_start", "clean") and event.partition != "-":
                getattr(self, event.name)(event, self.partition_of(event))

    def partition_of(self, event):
        gpu = self.gpus[event.pci]
        if event.partition not in gpu:
            gpu[event.partition].dirty_from |= self.former[event.pci]
        return gpu[event.partition]

    def breach(self, what, others, event):
        if others:
            self.breaches.append(f"{what} {sorted(others)}: {event.line}")

    def open(self, event, partition):
        if event.uid >= FIRST_WORKER_UID and partition.files[ROOT] > 0:
            partition.scrub_runners.add(event.pid)
        if event.pid not in partition.scrub_runners:
            partition.files[event.uid] += 1
            self.work(event, partition)

    def close(self, event, partition):
        if event.pid not in partition.scrub_runners:
            partition.files[event.uid] -= 1

    def work(self, event, partition):
        if event.uid == ROOT or event.pid in partition.scrub_runners:
            return
        self.breach("granted while held by", partition.tenants() - {event.uid}, event)
        owner = f"worker {event.pid}" if event.uid >= FIRST_WORKER_UID else f"uid {event.uid}"
        self.breach("not cleaned after", partition.dirty_from - {owner}, event)
        partition.undisturbed = False
        # A worker that ran nothing may be replaced within its lease.
        if event.name == "work" or event.uid < FIRST_WORKER_UID:
            self.handovers += not partition.dirty_from
            partition.dirty_from = {owner}

    def clean_start(self, event, partition):
        partition.undisturbed = not partition.tenants()

    def clean(self, event, partition):
        if event.cleaned and partition.undisturbed:
            partition.dirty_from.clear()

    def switch(self, event):
        for partition in self.gpus.pop(event.pci, {}).values():
            self.breach("repartitioned under", partition.tenants(), event)
            self.former[event.pci] |= partition.dirty_from
