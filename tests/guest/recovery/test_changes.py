"""The machine changes under a running daemon."""

import os
import pathlib
import signal

from tests.guest import harness
from tests.support import testkit
from tests.support.guest.tenants import GPU0, GPU1, TenantTest, is_running
from tests.support.testkit import unit_of

PCI = pathlib.Path("/sys/bus/pci")


def states(status):
    return {unit["pci"]: unit["state"] for unit in status["gpus"]}


class Changes(TenantTest):
    def setUp(self):
        super().setUp()
        self.daemon_before = self.daemon_pid()

    def assert_leasable_and_fenced(self, gpu):
        node = harness.render_node(self.wait_state(gpu, "ready"))
        self.assertFalse(self.can_open(node, "tenant2"))
        self.gpuvalet("run", "-g", gpu, "--", "gpu-holder", node, "kfd", user="tenant2")
        self.assertEqual(self.daemon_pid(), self.daemon_before)


class Driver(Changes):
    @testkit.slow
    def test_a_driver_that_loads_late(self):
        self.stop_daemon()
        self.unload_driver()
        self.start_daemon()
        self.daemon_before = self.daemon_pid()
        self.assertEqual(states(self.status()), {GPU0: "offline", GPU1: "offline"})
        self.assertIn("no driver is bound", self.refused())
        self.load_driver()
        self.wait_status(lambda now: states(now) == {GPU0: "ready", GPU1: "ready"})
        self.assert_leasable_and_fenced(0)

    def test_every_lease_that_a_reset_hits_is_told_and_goes_on(self):
        jobs = [self.job_holding(0), self.job_holding(1, user="tenant2")]
        self.reset_gpu(GPU0)
        for gpu, job in enumerate(jobs):
            job.expect(f"the kernel reset GPU {gpu}")
            self.assertEqual(job.finish(), 0)
        self.assert_leasable_and_fenced(0)
        self.assertCountEqual([event.pci for event in self.log.events("reset")], [GPU0, GPU1], "a hive is reset whole")

    @testkit.slow
    def test_installing_on_a_busy_host_kills_nothing_and_names_the_process(self):
        self.stop_daemon()
        stray = self.holder(1, user="tenant3", extra_groups=["render"])
        self.start_daemon()
        self.daemon_before = self.daemon_pid()
        self.assertIn(f"gpu-holder (pid {stray.pid}, tenant3); it recovers", self.wait_state(1, "occupied")["reason"])
        self.assertEqual(unit_of(self.status(), 0)["state"], "ready")
        self.assertIn("held open by a process", self.refused("-g", "1", "--wait", "0", status=os.EX_TEMPFAIL))
        self.assertTrue(is_running(stray.pid))
        self.assertEqual(stray.finish(), 0)
        self.assert_leasable_and_fenced(1)
        self.assert_cleaned_between(GPU1, "tenant3", "tenant2")


@testkit.slow
class Leaving(Changes):
    """On Linux 6.12 a GPU that leaves takes KFD from all the others, which test_reset.py covers."""

    machines = ("rdna3-new",)  # the driver waits minutes for the eight XCCs of an MI300X that has gone

    def test_unplug_and_replug(self):
        leaving, staying = (unit["pci"] for unit in self.units)
        job, neighbour = self.job_holding(0), self.job_holding(1, user="tenant3")
        self.log.fault(leaving, "unplugged")
        (PCI / "devices" / leaving / "remove").write_text("1")
        job.expect("GPU 0 went away")
        self.assertEqual(job.wait(harness.TIMEOUT), -signal.SIGTERM)
        (PCI / "rescan").write_text("1")
        self.assertEqual(self.wait_status(lambda now: len(now["gpus"]) == 1)["gpus"][0]["pci"], staying)
        self.clear_faults()
        (PCI / "rescan").write_text("1")
        self.wait_status(lambda now: states(now) == {leaving: "ready", staying: "leased"})
        self.assertTrue(self.log.events("waves_ended", after=self.log.wait("plug"), pci=leaving), "it had a canary")
        self.assert_leasable_and_fenced(0)
        self.assertEqual(neighbour.finish(), 0)

    def test_rebinding_to_another_driver_and_back(self):
        pci = self.units[1]["pci"]

        def bind(driver):
            (PCI / "devices" / pci / "driver/unbind").write_text(pci)
            (PCI / "devices" / pci / "driver_override").write_text(f"{driver}\n")
            (PCI / "drivers_probe").write_text(pci)

        self.execute("modprobe pci-stub")
        bind("pci-stub")
        self.assertEqual(self.wait_reason(1, "pci-stub")["state"], "offline")
        self.assertIn("pci-stub", self.refused("-g", "1"))
        bind("")
        self.assert_leasable_and_fenced(1)
