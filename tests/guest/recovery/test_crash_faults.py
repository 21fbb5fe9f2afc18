"""The daemon is killed while the host or the GPU is in trouble, with the same judge as in test_crash.py."""

import errno
import os
import pathlib

from tests.support import testkit
from tests.support.guest.crashes import CrashTest, job_cgroups, power_level
from tests.support.guest.tenants import GPU0, GPU1, is_running

HISTORY = "/var/lib/gpuvalet"


@testkit.slow
class FullDisk(CrashTest):
    def fill(self, directory):
        """Returns the file that took the room."""
        filler = pathlib.Path(directory, "filler")
        self.addCleanup(filler.unlink, missing_ok=True)
        with self.assertRaises(OSError) as caught, filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
        self.assertEqual(caught.exception.errno, errno.ENOSPC)
        return filler

    def fill_run(self):
        """All of /run, which udev, systemd and the journal use too. It is shrunk first, to be quick to fill."""
        run = os.statvfs("/run")
        self.addCleanup(self.execute, f"mount -o remount,size={run.f_blocks * run.f_bsize} /run")
        self.execute(f"mount -o remount,size={(run.f_blocks - run.f_bfree + 64) * run.f_bsize} /run")
        return self.fill("/run")

    def test_a_full_run_ends_no_lease_quarantines_nothing_and_refuses_what_it_cannot_store(self):
        job = self.job_holding(0, "kfd", run=["--stable-power"])
        neighbour = self.job_holding(1, user="tenant3")
        filler = self.fill_run()
        self.assertEqual([unit["state"] for unit in self.kill_daemon()["gpus"]], ["leased"] * 2)
        self.assertEqual(job.finish(), 0)
        self.assertFalse(self.wait_state(0, "ready")["dirty"])
        self.assertEqual(power_level(GPU0), "auto")

        self.fill("/run")  # the saved power level has gone
        self.assertRegex(self.refused("-g", "0"), "/run/gpuvalet.*space|space.*/run/gpuvalet")
        self.wait_state(0, "ready")
        self.assertEqual([unit["state"] for unit in self.kill_daemon()["gpus"]][1], "leased")
        self.assertEqual(self.log.events("open", uid=1002), [])

        filler.unlink()
        self.assertEqual((self.job_holding(0, user="tenant2").finish(), neighbour.finish()), (0, 0))
        self.assert_nothing_is_left()
        self.assert_no_breach(3)

    def test_a_full_history_stops_no_grant(self):
        self.addCleanup(self.restart)
        self.execute(["mount", "-t", "tmpfs", "-o", "size=64k,mode=0700", "full", HISTORY])
        self.addCleanup(self.execute, ["umount", "--lazy", HISTORY])
        filler = self.fill(HISTORY)
        self.restart()
        job = self.job_holding(0)
        waiter = self.waiter("-g", "0", command=("gpu-holder", self.nodes[0]))
        self.kill_daemon()
        job.finish()
        waiter.expect("^holding")
        filler.unlink()
        waiter.finish()
        self.assert_nothing_is_left()
        self.assert_no_breach(2)


@testkit.slow
class Stuck(CrashTest):
    def next_tenant(self, gpu):
        return self.waiter("-g", gpu, command=("gpu-holder", self.nodes[gpu]))

    def assert_gpu_serves(self, gpu):
        self.gpuvalet("run", "-g", gpu, "--", "gpu-holder", self.nodes[gpu], user="tenant3")

    def test_a_cleaner_that_hangs(self):
        self.reconfigure("[Daemon]\nCleanTimeout=5s\nHolderTimeout=1s\n")
        job, waiter = self.job_holding(1), self.next_tenant(1)
        since = self.log.mark()
        self.log.fault(GPU1, "cleaner_hang")
        job.finish()
        self.log.wait("clean_start", after=since, pci=GPU1)
        hung = self.log.wait("write_begin", after=since, pci=GPU1, file="run_cleaner_shader")
        self.kill_daemon()
        reason = self.wait_state(1, "quarantined")["reason"]
        self.assertTrue(is_running(hung.pid))
        self.assertEqual([(unit["state"], unit["reason"]) for unit in self.kill_daemon()["gpus"]][1],
                         ("quarantined", reason))
        self.assert_gpu_serves(0)
        self.assertEqual(self.log.events("open", uid=1002), [])

        self.clear_faults()
        self.gpuvalet("clean", "1")
        waiter.expect("^holding")
        waiter.finish()
        self.assert_nothing_is_left()
        self.assert_no_breach(3)

    def test_a_holder_that_will_not_die(self):
        """It sleeps in the other GPU's cleaner, where no signal reaches it."""
        self.reconfigure("[Daemon]\nKillGrace=10ms\nHolderTimeout=1s\n")
        self.log.fault(GPU1, "cleaner_hang")
        with open(f"/sys/bus/pci/devices/{GPU1}/run_cleaner_shader", "w") as cleaner:
            job = self.spawn(["gpuvalet", "run", "-g", "0", "--", "gpu-holder", self.nodes[0], "--", "echo", "0"],
                             user="tenant1", stdout=cleaner, stderr=None)
        self.log.wait("clean_start", after=self.log.wait("write_begin", pid=job.pid))
        waiter = self.next_tenant(0)
        self.gpuvalet("revoke", "0", status=None)
        for _ in range(2):
            self.kill_daemon()
            self.assertIn(f"pid {job.pid}", self.wait_state(0, "quarantined")["reason"])
        self.assertFalse(self.can_open(self.nodes[0], "tenant1"))
        self.assertIn("no new lease until GPU 0", self.refused("-g", "0", user="tenant1", status=os.EX_NOPERM))
        self.assertEqual(self.log.events("open", uid=1002), [])

        self.clear_faults()
        waiter.expect("^holding")
        waiter.finish()
        self.wait_rest()
        for cgroup in job_cgroups() - self.cgroups_at_rest:
            cgroup.rmdir()  # the holder outlived its lease; systemd would remove this with the unit above it
        self.assert_nothing_is_left()
        self.assert_no_breach(2)

    def test_a_failed_reset_ends_the_lease_and_its_quarantine_outlasts_a_kill(self):
        self.reconfigure("[Daemon]\nKillGrace=1h\n")
        job = self.job_holding(0, "deaf")
        self.log.fault(GPU0, "reset_fails")
        self.reset_gpu(GPU0)
        job.expect("tried to reset its GPU, and failed")
        self.kill_daemon()
        job.finish()
        unit = self.wait_status(lambda now: not now["gpus"][0]["leases"])["gpus"][0]
        self.assertEqual(unit["state"], "quarantined")
        self.assertIn("reset of it failed", unit["reason"])
        self.assertIn("gpuvalet clean 0", self.refused("-g", "0"))

        self.clear_faults()
        self.reset_gpu(GPU0)
        self.gpuvalet("clean", "0")
        self.gpuvalet("clean", "1")  # its hive was reset with it
        self.assert_gpu_serves(0)
        self.assert_no_breach(2)

    def test_a_fault_in_one_gpu_of_two_costs_only_that_one(self):
        both = ["gpuvalet", "run", "-g", "0,1", "--stable-power", "--", "gpu-holder", self.nodes[0], "--", "gpu-holder",
                self.nodes[1]]
        self.log.fault(GPU1, "clocks_refused")
        self.execute(both, user="tenant1", status=os.EX_UNAVAILABLE)
        self.wait_state(0, "ready")
        self.assertEqual(power_level(GPU0), "auto")
        self.clear_faults()
        self.gpuvalet("clean", "1")

        job = self.holding(both, user="tenant1")
        waiter = self.waiter("-g", "0,1", command=both[6:])
        self.refuse_writes(GPU1, "run_cleaner_shader")
        job.finish()
        waiter.expect("still waiting, but GPU 1 is quarantined")
        self.kill_daemon()
        self.assertEqual((power_level(GPU0), power_level(GPU1)), ("auto", "auto"))
        self.assert_gpu_serves(0)
        self.clear_faults()
        self.gpuvalet("clean", "1")
        waiter.expect("^holding")
        waiter.finish()
        self.assert_nothing_is_left()
        self.assert_no_breach(5)
