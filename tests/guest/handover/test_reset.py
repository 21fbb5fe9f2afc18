"""What the driver forgets, or keeps locked, after a reset, a resume or an unbind."""

import errno
import os

from tests.guest import harness
from tests.guest.programs.power_client import ask, command
from tests.support import testkit
from tests.support.guest.tenants import GPU0, GPU1, TenantTest

CURE = "modprobe -r amdgpu && modprobe amdgpu"


def words(done):
    return " ".join((done.stdout + done.stderr).split())


class Resets(TenantTest):
    machines = ("mi300x", "mi300x@newest")

    def wait_limit_after(self, mark):
        """By the GPU's own log, as the driver shows what it last sent."""
        self.log.wait("clock", after=self.log.wait("reset", after=mark, pci=GPU1), pci=GPU1, determinism=1, max=1900)

    def test_the_clock_limit_is_set_again_after_a_reset_that_the_daemon_saw_or_missed(self):
        job = self.hold("-g", "1", "--stable-power", user="tenant1")
        mark = self.log.mark()
        self.restart()
        self.assertEqual(self.unit(1)["power"]["applied"], "perf_determinism at 1900 MHz")
        self.assertEqual(self.log.events("clock", after=mark), [])

        self.systemctl("stop", *harness.UNITS)
        self.reset_gpu(GPU1)
        self.start_daemon()
        job.expect("the kernel reset GPU 1")
        self.wait_limit_after(mark)

        mark = self.log.mark()
        self.reset_gpu(GPU0)  # the hive's other GPU
        job.expect("the kernel reset GPU 1")
        self.wait_limit_after(mark)
        self.assertEqual(job.finish(), 0)
        self.wait_state(1, "ready")
        last = self.log.events("clock", pci=GPU1)[-1]
        self.assertEqual((last.max, last.determinism, job.output.count("the kernel reset")), (2100, 0, 2))

    def test_the_tenant_is_told_when_the_limit_cannot_be_set_again(self):
        self.spoil()
        job = self.hold("-g", "1", "--stable-power", user="tenant1")
        self.log.fault(GPU1, "clocks_refused")
        self.reset_gpu(GPU1)
        job.expect("the stable power state is lost")
        self.assertEqual((self.unit(1)["state"], self.unit(1)["power"]), ("leased", None))

    def test_queues_run_after_a_reset_that_came_while_isolation_had_halted_them(self):
        self.execute(f"cd {harness.DRIVER / GPU0} && echo 1 >enforce_isolation && echo 0 >run_cleaner_shader && "
                     f"echo 0 >enforce_isolation && read -r _ <{harness.reset_file(GPU0)}")
        self.assertEqual(self.wait_journal("the cleaning of GPU 0 (.*?):")[1], "is verified")
        self.assertEqual(self.wait_state(0, "ready")["isolation"], "off")

    @testkit.last
    def test_a_failed_reset_quarantines_the_whole_hive(self):
        self.spoil(driver=True)
        job = self.hold("-g", "1", user="tenant1")
        self.log.fault(GPU0, "reset_fails")
        self.reset_gpu(GPU0)
        job.expect("tried to reset its GPU, and failed")
        self.wait_status(lambda now: [unit["state"] for unit in now["gpus"]] == ["quarantined"] * 2)


class RadeonTest(TenantTest):
    def setUp(self):
        super().setUp()
        self.gpu = next(unit for unit in self.units if unit["pci"] == GPU1)
        delay = harness.DRIVER / GPU1 / "power/autosuspend_delay_ms"
        self.addCleanup(delay.write_text, delay.read_text())
        delay.write_text("1500")

    def wait_asleep(self):
        """Opening a node wakes it, so that the next sleep is sure to be in the log."""
        os.close(os.open(harness.render_node(self.gpu), os.O_RDWR))
        return self.log.wait("sleep", after=self.log.mark(), pci=GPU1)

    def clocks(self):
        last = self.log.events("clock", pci=GPU1)[-1]
        return {"pci": GPU1, "min": last.min, "max": last.max}


class Wakes(RadeonTest):
    machines = ("workstation@6.1", "rdna3-new")  # only the newer driver sends the level again by itself

    def test_a_profile_level_is_set_again_at_each_wake_and_keeps_nothing_awake(self):
        job = self.hold("-g", self.gpu["id"], "--stable-power", user="tenant1")
        asleep = self.wait_asleep()
        stable = self.clocks()
        self.wait_asleep()
        self.log.wait("sleep", after=self.log.wait("clock", after=asleep, **stable), pci=GPU1)
        self.assertEqual((self.clocks(), stable["min"] > 500), (stable, True))
        self.assertEqual(len(self.log.events("wake", after=asleep, pci=GPU1)), 1)
        self.assertEqual((job.finish(), job.output.count("gpuvalet:")), (0, 0))


class NewRadeon(RadeonTest):
    machines = ("rdna3-new",)

    def test_the_kernel_s_lock_is_held_again_after_a_reset(self):
        client = self.spawn(command(), user="tenant1")
        self.assertEqual([ask(client, line) for line in (f"broker {self.gpu['id']}", "power standard")], ["ok"] * 2)
        stable = self.clocks()
        self.reset_gpu(GPU1)
        self.log.wait("clock", after=self.log.wait("reset", pci=GPU1), **stable)
        self.assertEqual(ask(client, "power standard"), "ok")  # answered once it is in force
        profiler = self.spawn(command())
        self.assertRegex(ask(profiler, f"profile {harness.render_node(self.gpu)} peak"), f"^{errno.EBUSY} ")

    def test_a_sleeping_gpu_is_woken_for_its_isolation(self):
        self.addCleanup(self.gpuvalet, "isolation", self.gpu["id"], "auto")
        asleep = self.wait_asleep()
        self.gpuvalet("isolation", self.gpu["id"], "on")
        self.assertTrue(self.log.events("wake", after=asleep, pci=GPU1))


class Unbind(TenantTest):
    machines = ("mi300x-oldfw", "rdna3-new")  # the first cleans with the scrub, which needs KFD

    @testkit.last
    def test_a_gpu_is_ready_only_while_kfd_opens(self):
        self.spoil(driver=True)
        job = self.hold("-g", "0", user="tenant1")
        (harness.DRIVER / "unbind").write_text(self.units[1]["pci"])
        self.wait_state(1, "offline")
        locked = self.execute(": <>/dev/kfd", status=None).returncode != 0
        self.assertEqual(locked, self.kernel == "6.12")
        if locked:
            job.expect("ROCm programs cannot start")
        self.assertEqual(job.finish(), 0)
        if locked:
            self.assertIn(CURE, self.wait_state(0, "offline")["reason"])
            self.restart()
            self.assertIn(CURE, self.refused("-g", "0"))
            self.assertRegex(words(self.gpuvalet("doctor")), "problem kfd the driver refuses every open")
            self.assertIn("locked KFD", words(self.gpuvalet("partition", "0", "CPX", status=os.EX_TEMPFAIL)))
            self.reload_driver()
        self.assertEqual(self.wait_state(0, "ready")["cleaning"], self.units[0]["cleaning"])
        self.gpuvalet("run", "-g", "0", "--", "sh", "-c", ": <>/dev/kfd", user="tenant2")


class RingResets(TenantTest):
    machines = ("mi300x@newest",)

    def test_a_ring_s_reset_is_told_and_a_clean_that_it_spoilt_is_repeated(self):
        self.spoil()
        self.gpuvalet("partition", "1", "DPX")
        job = self.hold("-g", "1.0", user="tenant1")
        self.log.fault(GPU1, "cleaner_hang")
        mark = self.log.mark()
        clean = self.spawn(["gpuvalet", "clean", "1.1"])
        job.expect("the kernel reset a hung queue on GPU 1.0")
        self.clear_faults()
        self.assertEqual(clean.finish(), 0, clean.output)
        last_reset = self.log.events("queue_reset", after=mark)[-1]
        self.assertTrue(self.log.events("clean", after=last_reset, pci=GPU1, partition=1, cleaned=1))
        self.assertEqual((self.log.events("reset"), job.finish()), ([], 0))
