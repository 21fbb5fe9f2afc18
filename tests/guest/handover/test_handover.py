"""No dirty hand-over: the last tenant's processes, files and work are gone before the next tenant gets the GPU."""

import os
import signal
import socket

from tests.guest import harness
from tests.support.guest.tenants import GPU0, GPU1, TenantTest, is_running, kfd_gpu_id


class HandOver(TenantTest):
    machines = ("mi300x", "mi300x@newest")

    def next_tenant(self, gpu):
        return self.waiter("-g", gpu, command=("gpu-holder", self.nodes[gpu]))

    def socket_pair(self):
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(ours.close)
        self.addCleanup(theirs.close)
        return ours, theirs

    def test_a_killed_tenant_s_gpu_is_cleaned_before_the_next_opens_it(self):
        job = self.job_holding(0, f"queue={kfd_gpu_id(self.units[0])}")
        waiter = self.next_tenant(0)
        job.kill()
        waiter.expect("holding")
        self.assert_cleaned_between(GPU0, "tenant1", "tenant2")
        released = self.log.events("kfd_release", pid=job.pid)[0]
        self.assertEqual(len(self.log.events("clean", after=released, pci=GPU0)), 1, "cleaned once, at the release")

    def test_the_job_and_the_tenant_s_holders_end_and_nobody_else(self):
        self.reconfigure("[Daemon]\nKillGrace=200ms\n")
        bystander = self.spawn(["cat"], user="tenant1")
        neighbour = self.job_holding(1)
        for steps in (["deaf"], ["map", "close"], ["kfd", "close"], ["name=x\n 1 136 n n"]):
            with self.subTest(steps):
                job = self.escaped_holder(0, *steps)
                job.kill()
                self.wait_state(0, "ready")
                self.assertFalse(is_running(job.holder))
        job = self.spawn(["gpuvalet", "run", "-g", "0", "--", "sh", "-c", "trap '' TERM; setsid sleep 999 & echo $!"],
                         user="tenant1")
        left_behind = int(job.read_line())
        job.finish()
        self.wait_state(0, "ready")
        self.assertFalse(is_running(left_behind))
        self.assertEqual((bystander.finish(), neighbour.finish()), (0, 0))

    def test_a_parked_descriptor_quarantines_the_gpu_and_blocks_its_tenant_until_it_closes(self):
        self.reconfigure("[Daemon]\nHolderTimeout=1s\n")
        ours, theirs = self.socket_pair()
        job = self.job_holding(0, f"park={theirs.fileno()}", pass_fds=[theirs.fileno()])
        waiter = self.next_tenant(0)
        job.finish()
        self.assertIn("parked in a socket", self.wait_state(0, "quarantined")["reason"])
        self.assertIn("no new lease until GPU 0", self.refused("-g", "1", user="tenant1", status=os.EX_NOPERM))
        self.assertEqual(self.log.events("open", uid=1002), [])
        ours.close()
        waiter.expect("holding")
        self.assert_cleaned_between(GPU0, "tenant1", "tenant2")
        self.gpuvalet("run", "-g", "1", "--", "true", user="tenant1")

    def test_a_descriptor_given_to_another_user_names_that_process_and_spares_it(self):
        ours, theirs = self.socket_pair()
        job = self.job_holding(0, f"park={theirs.fileno()}", pass_fds=[theirs.fileno()])
        [descriptor] = socket.recv_fds(ours, 1, 1)[1]
        friend = self.spawn(["cat"], user="tenant3", pass_fds=[descriptor])
        os.close(descriptor)
        job.finish()
        self.assertEqual(self.wait_reason(0, f"cat (pid {friend.pid}, tenant3)")["state"], "draining")
        self.assertIn("held open by a process", self.refused("-g", "0", "--wait", "0", status=os.EX_TEMPFAIL))
        self.assertEqual(friend.finish(), 0)
        self.wait_state(0, "ready")

    def test_a_root_process_that_inherited_the_tenant_s_descriptor_does_not_pass_for_a_monitor(self):
        ours, theirs = self.socket_pair()
        job = self.job_holding(0, f"park={theirs.fileno()}", pass_fds=[theirs.fileno()])
        [descriptor] = socket.recv_fds(ours, 1, 1)[1]
        like_sudo = self.spawn(["cat"], pass_fds=[descriptor])
        os.close(descriptor)
        job.finish()
        self.assertEqual(self.wait_reason(0, "held open")["state"], "draining")
        self.assertEqual(like_sudo.finish(), 0)
        self.wait_state(0, "ready")

    def test_root_s_monitors_block_nothing_and_cause_a_second_clean(self):
        monitors = [self.holder(0, "kfd"), self.holder(0, "daemonize")]
        job = self.job_holding(0)
        monitors.append(self.holder(0, "kfd"))
        job.finish()
        self.wait_state(0, "ready")
        ready = self.log.mark()
        self.job_holding(0, user="tenant2")
        self.assertEqual(len(self.log.events("clean", after=ready, pci=GPU0, cleaned=1)), 1)
        self.assertTrue(all(is_running(monitor.holder) for monitor in monitors))

    def test_a_grant_cleans_again_only_after_an_exempt_open(self):
        self.gpuvalet("clean", "1")
        for exempt_opens, cleans in ((0, 0), (1, 1)):
            self.wait_state(1, "ready")
            since = self.log.mark()
            for _ in range(exempt_opens):
                self.holder(1).finish()
            job = self.hold("-g", "1", user="tenant1")
            self.assertEqual(len(self.log.events("clean", after=since, pci=GPU1)), cleans)
            job.finish()

    def test_root_s_own_work_occupies_the_gpu_by_name_and_is_never_killed(self):
        worker = self.holder(0, f"queue={kfd_gpu_id(self.units[0])}")
        self.assertEqual(self.gpuvalet("run", "--", "printenv", "GPUVALET_GPUS", user="tenant1").stdout, "1\n")
        unit = self.unit(0)
        self.assertEqual(unit["state"], "occupied")
        self.assertIn(f"gpu-holder (pid {worker.pid}, root)", unit["reason"])
        waiter = self.next_tenant(0)
        self.assertEqual(worker.finish(), 0)
        waiter.expect("holding")
        self.assertTrue(self.log.events("clean", after=self.log.events("kfd_release", pid=worker.pid)[0],
                                            pci=GPU0, cleaned=1))

    def test_a_clean_that_fails_or_hangs_quarantines_until_one_succeeds(self):
        # Newer drivers give up on a job after 2 s, and reset its ring.
        self.reconfigure("[Daemon]\nCleanTimeout=1500ms\n")
        for spoil, reason in ((lambda: self.refuse_writes(GPU1, "run_cleaner_shader"), "Permission denied"),
                              (lambda: self.log.fault(GPU1, "cleaner_hang"), "did not finish within")):
            job = self.hold("-g", "1", user="tenant1")
            spoil()
            job.finish()
            unit = self.wait_state(1, "quarantined")
            self.assertIn(reason, unit["reason"])
            self.assertTrue(unit["dirty"])
            self.assertIn("gpuvalet clean 1", self.refused("-g", "1"))
            self.clear_faults()
            self.gpuvalet("clean", "1")
            self.assertEqual((self.unit(1)["state"], self.unit(1)["dirty"]), ("ready", False))

    def test_a_clean_that_a_reset_cuts_short_is_done_again(self):
        job = self.job_holding(1)
        waiter = self.next_tenant(1)
        since = self.log.mark()
        self.log.fault(GPU1, "cleaner_hang")
        job.finish()
        self.log.wait("clean_start", after=since, pci=GPU1)
        resetting = self.spawn(["cat", harness.reset_file(GPU1)])
        reset = self.log.wait("reset", pci=GPU1)
        self.clear_faults()
        resetting.finish()
        waiter.expect("holding")
        self.assertLess(self.log.wait("clean", after=reset, pci=GPU1, cleaned=1).seq, self.log.wait("open", uid=1002).seq)

    def test_a_request_in_line_outlasts_a_quarantine(self):
        job = self.hold("-g", "1", user="tenant1")
        waiter = self.next_tenant(1)
        self.refuse_writes(GPU1, "run_cleaner_shader")
        job.finish()
        waiter.expect("still waiting, but GPU 1 is quarantined")
        self.gpuvalet("clean", "1", status=os.EX_UNAVAILABLE)
        self.clear_faults()
        self.gpuvalet("clean", "1")
        waiter.expect("holding")

    def test_a_stopped_job_still_gets_its_term(self):
        job = self.job_holding(0)
        job.send_signal(signal.SIGSTOP)
        self.gpuvalet("revoke", "0")
        self.assertEqual(job.finish(), -signal.SIGTERM)


class KernelRings(TenantTest):
    """Not on newer drivers, which cancel a job after 2 s."""

    def test_work_left_on_a_kernel_ring_is_waited_for(self):
        """It is root's, because the driver lets no process exit before its job has ended."""
        job = self.job_holding(1)
        self.log.fault(GPU1, "ring_hang")
        submitter = self.holder(1, "submit")
        since = self.log.mark()
        job.finish()
        self.wait_state(1, "draining")
        self.gpuvalet("run", "-g", "0", "--", "true", user="tenant2")
        self.assertEqual((self.unit(1)["state"], self.log.events("write_begin", after=since, pci=GPU1)), ("draining", []))
        self.clear_faults()
        self.wait_state(1, "ready")
        work = self.log.wait("work", engine="pm4", pid=submitter.pid)
        self.assertTrue(self.log.events("clean", after=work, pci=GPU1, cleaned=1))


class OldFirmware(TenantTest):
    machines = ("mi300x-oldfw",)

    def test_a_second_user_is_refused_and_told_why_until_the_admin_allows_it(self):
        self.start_over_as_at_boot()
        self.configure("[Daemon]\nClean=firmware\n", apply=None)
        self.start_daemon()
        self.assertEqual([(unit["cleaning"], unit["dirty"]) for unit in self.status()["gpus"]], [("scrub", False)] * 2)
        self.assertRegex(self.status()["warnings"][0], "GPU 0 cannot be cleaned")
        self.wait_journal("GPU 0 cannot be cleaned")
        for _ in range(2):
            self.assertEqual(self.gpuvalet("run", "--", "printenv", "GPUVALET_GPUS", user="tenant1").stdout, "0\n")
        self.assertRegex(self.refused("-g", "0"), r"tenant1's data.* 149 .* 153.*Clean=required")
        self.assertEqual(self.gpuvalet("run", "--", "printenv", "GPUVALET_GPUS", user="tenant2").stdout, "1\n")
        self.restart()
        self.assertIn("153", self.refused(user="tenant3"))
        self.assertIn("149", self.gpuvalet("clean", "0", status=os.EX_UNAVAILABLE).stderr)
        self.assertEqual(self.log.events("clean"), [])
        self.reconfigure("[Daemon]\nClean=required\n")
        self.gpuvalet("run", "-g", "0", "--", "true", user="tenant2")
        self.assertFalse(self.wait_state(0, "ready")["dirty"])
        self.reconfigure("[Daemon]\nClean=firmware\n")
        self.assertIn("tenant2's data", self.refused("-g", "0", user="tenant3"))

        self.gpuvalet("run", "-g", "0", "--", "true", user="tenant2")
        self.wait_state(0, "ready")
        self.holder(0).finish()
        self.assertIn("an earlier user's data and cannot be cleaned", self.refused("-g", "0", user="tenant2"))
