"""Kernels on brokered leases, and what a client hears when they fail."""

import os
import pathlib
import signal

from tests.guest import harness
from tests.guest.worker.test_broker import TENANT, Brokered
from tests.support import testkit
from tests.support.guest.tenants import kfd_gpu_id


class Kernels(Brokered):
    machines = harness.BOTH_CHIPS_ON_BOTH_KERNELS

    def compute(self, gpu, *scenarios, user="tenant1"):
        return self.spawn(["compute-client", gpu, *scenarios], user=user)

    def test_a_tenant_runs_kernels_and_outlives_their_failures(self):
        # One case, because the workstation is reset after each.
        self.check_kernels_run_without_a_device()
        self.check_failures_reach_their_client_alone()

    def check_kernels_run_without_a_device(self):
        self.addCleanup(pathlib.Path("/home/tenant1/add.co").unlink, missing_ok=True)
        self.passes(self.compute("1", "refusals", "work", "relocation", "hidden", "polling", "threads", "own-packets",
                                 "save-area-counts", "write-example"))
        self.assertIn("1000 of 1000 sums are right",
                      self.execute(["gpuvalet-vector-add-example", "add.co"], user="tenant1").stdout)
        for name in "open", "kfd_open":
            self.assertEqual(self.log.events(name, uid=TENANT), [])
        self.assertEqual(self.log.events("vm_fault") + self.log.events("bad_packet"), [])
        self.assertRegex(self.gpuvalet("run", "-g", "1", "--", "kfd-smoke", "vector-add", user="tenant1").stdout,
                         "vector add +ok  4000 of 4000 sums are right, 0 stray writes")

    def check_failures_reach_their_client_alone(self):
        bystander = self.compute("2" if self.machine == "workstation" else "0", "work", "rest", "hidden", user="tenant2")
        # A bad packet would cost the workstation a GPU: see LeakedContext.
        bad_packet = () if self.machine == "workstation" else ("bad-packet", "new-lease")
        client = self.compute("1", "fault", "new-lease", "hang", "new-lease", *bad_packet, "stuck", "new-lease", "work")
        bystander.expect("^resting")
        client.expect("^woken EFAULT: the GPU faulted at address 0x12345000")
        client.expect("^woken EDEADLK: an AQL queue made no progress for 300 ms")
        if bad_packet:
            client.expect("^woken ENOEXEC: .* a packet is of an unknown type")
        client.expect("^waiting")
        # Before the reset, which takes a whole XGMI hive.
        bystander.send_line("")
        self.passes(bystander)
        self.reset_gpu(self.unit(1)["pci"])
        client.expect("^woken EIO: the GPU was reset")
        self.passes(client)


class HostDataPath(Brokered):
    LAUNCHES = 20

    def flushes_for_launches(self, scenario):
        """The driver flushes too, now and then, so the count can be a little higher than the worker's own."""
        pci = self.unit(0)["pci"]
        client = self.spawn(["compute-client", "0,1", scenario, "rest", *["work"] * self.LAUNCHES, "rest"], user="tenant1")
        client.expect("^resting")
        before = self.log.hdp_flushes(pci)
        client.send_line("")
        client.expect("^resting")
        flushes = self.log.hdp_flushes(pci) - before
        client.send_line("")
        self.passes(client)
        return flushes

    def test_each_launch_follows_a_flush_once_others_can_write_to_vram(self):
        for scenario in "map-vram", "export-vram", "import-vram", "share-vram":
            self.assertGreaterEqual(self.flushes_for_launches(scenario), self.LAUNCHES, scenario)
        self.assertLess(self.flushes_for_launches("write-vram"), self.LAUNCHES)


@testkit.last
class LeakedContext(Brokered):
    """After a bad packet on a Radeon, Linux 6.12 never frees the process's KFD context, nor stops its other queues."""

    machines = ("workstation",)

    def test_the_gpu_goes_to_nobody_else_and_status_says_why(self):
        self.reconfigure("[Daemon]\nHolderTimeout=3s\n")
        client = self.spawn(["compute-client", "1", "bad-packet"], user="tenant1")
        client.expect("^woken ENOEXEC: .* a packet is of an unknown type")
        context = pathlib.Path(f"/sys/class/kfd/kfd/proc/{self.worker(1)}")
        self.passes(client)
        self.wait_status(lambda status: status["gpus"][1]["state"] in ("ready", "quarantined"))
        if not context.exists():
            self.skipTest("this kernel frees the context")
        self.assertIn("held open by a KFD context whose process has exited", self.unit(1)["reason"])
        self.gpuvalet("run", "-g", "1", "--wait", "0", "--", "true", user="tenant2", status=os.EX_TEMPFAIL)
        self.gpuvalet("run", "-g", "2", "--", "kfd-smoke", user="tenant2")


class RingAtAReset(Brokered):
    """Linux 7.3 unmaps KFD's doorbells and its flush register as a reset begins, before it tells the worker."""

    machines = ("mi300x@newest",)

    def test_the_client_hears_of_the_reset_and_the_worker_lives(self):
        client = self.spawn(["compute-client", "1", "map-vram", "polling", "rest", "stuck", "rest"], user="tenant1")
        client.expect("^resting")
        worker = self.worker(1)
        os.kill(worker, signal.SIGSTOP)
        client.send_line("")
        client.expect("^waiting")
        self.reset_gpu(self.unit(1)["pci"])
        os.kill(worker, signal.SIGCONT)
        client.expect("^woken EIO: the GPU was reset")
        client.expect("^resting")
        self.assertEqual([lease["state"] for lease in self.unit(1)["leases"]], ["active"])
        client.send_line("")
        self.passes(client)


class QueueReset(Brokered):
    def test_a_lease_that_lost_a_queue_leaves_the_others_on_the_gpu_running(self):
        unit = self.unit(1)
        client = self.spawn(["compute-client", "1", "stuck", "rest"], user="tenant1")
        client.expect("^waiting")
        work = self.log.wait("work", engine="aql")
        self.log.fault(unit["pci"], "hung_queue", work.pasid)
        self.execute(["gpu-holder", harness.render_node(unit), f"queue={kfd_gpu_id(unit)}"])
        client.expect("^woken EIO")
        reset = self.log.wait("queue_reset", pid=work.pid)
        self.log.wait("queue_destroy", after=reset, pid=work.pid, type="aql")
        self.assertEqual(self.log.events("pause", after=reset), [], "a refused pause unmaps everybody's queues")
        self.assertEqual(self.log.events("reset"), [])
        client.send_line("")
        self.passes(client)
