"""Tenants who hold GPUs, for the tests of the gate and the hand-over."""

import os
import pathlib

from tests.guest import harness
from tests.support import testkit
from tests.support.guest import topology

GPU0, GPU1 = "0000:05:00.0", "0000:26:00.0"


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kfd_gpu_id(unit):
    return topology.node_of(unit)["gpu_id"]


def card_node(unit):
    return "/dev/dri/" + next(pathlib.Path("/sys/bus/pci/devices", unit["pci"], "drm").glob("card*")).name


class TenantTest(harness.GuestTest):
    def setUp(self):
        super().setUp()
        self.units = self.status()["gpus"]
        self.nodes = [harness.render_node(unit) if unit["render_minor"] else None for unit in self.units]

    def holding(self, command, **options):
        """Returns the process once a gpu-holder in it holds the GPU; `holder` is that one's pid."""
        process = self.spawn(command, **options)
        process.holder = int(process.expect(r"^holding (\d+)\n")[1])
        return process

    def holder(self, gpu, *steps, **options):
        return self.holding(["gpu-holder", self.nodes[gpu], *steps], **options)

    def job_holding(self, gpu, *steps, user="tenant1", run=(), **options):
        return self.holding(["gpuvalet", "run", "-g", gpu, *run, "--", "gpu-holder", self.nodes[gpu], *steps],
                            user=user, **options)

    def escaped_holder(self, gpu, *steps, **options):
        """Returns tenant1's job, and in `holder` a child of it that holds the GPU from outside its cgroup."""
        script = ["sh", "-c", 'exec 9<&0; "$@" <&9 & exec sleep infinity', "sh", "gpu-holder", self.nodes[gpu], *steps]
        job = self.holding(["gpuvalet", "run", "-g", gpu, "--", *script], user="tenant1", **options)
        self.move_to_our_cgroup(job.holder)
        return job

    @staticmethod
    def move_to_our_cgroup(pid):
        ours = pathlib.Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")
        pathlib.Path(f"/sys/fs/cgroup{ours}/cgroup.procs").write_text(str(pid))

    def waiter(self, *arguments, user="tenant2", command=("sh", "-c", "echo granted; exec cat")):
        """Returns a `gpuvalet run` once it is in line."""
        process = self.spawn(["gpuvalet", "run", *arguments, "--", *command], user=user)
        self.wait_status(lambda now: any(lease["pid"] == process.pid for lease in now["waiting"]))
        return process

    def refused(self, *arguments, user="tenant2", status=os.EX_UNAVAILABLE):
        """Returns why `gpuvalet run` would not run, on one line."""
        return " ".join(self.gpuvalet("run", *arguments, "--", "true", user=user, status=status).stderr.split())

    def wait_reason(self, gpu, text):
        return testkit.unit_of(self.wait_status(lambda now: text in (testkit.unit_of(now, gpu)["reason"] or "")), gpu)

    def assert_cleaned_between(self, pci, first, second):
        """By the GPU's own log: a real clean came after all that one user did there and before the other's open."""
        last = self.log.events(pci=pci, uid=harness.UIDS[first])[-1]
        opened = self.log.events("open", pci=pci, uid=harness.UIDS[second])[0]
        cleans = self.log.events("clean", after=last, pci=pci, cleaned=1)
        self.assertTrue(cleans and cleans[0].seq < opened.seq, self.log.tail())
