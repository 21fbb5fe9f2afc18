"""Jobs outlive the daemon."""

import signal

from tests.guest import harness
from tests.support.guest.tenants import GPU0, GPU1, TenantTest, is_running

REOPEN = 'echo holding $$; while read -r _; do (exec 3<>"$0") && echo opened; done'


class Restart(TenantTest):
    def stop(self):
        self.systemctl("stop", *harness.UNITS)

    def kill(self):
        harness.wait_exit(self.daemon_pid(), send=signal.SIGKILL)

    def test_leases_and_the_line_go_on_and_the_gate_never_opens(self):
        job = self.holding(["gpuvalet", "run", "-g", "0", "--note", "kept", "--", "sh", "-c", REOPEN, self.nodes[0]],
                           user="tenant1")
        self.gpuvalet("reserve", "-g", "1", user="tenant3")
        waiter = self.waiter("-g", "0", command=("gpu-holder", self.nodes[0]))
        before = self.status()
        for interrupt in (self.restart, self.kill, self.stop):
            interrupt()
            job.send_line()
            job.expect("opened")
            self.assertEqual([self.can_open(self.nodes[1], user) for user in ("tenant3", "tenant2")], [True, False])
            self.start_daemon()
            after = self.status()
            self.assertEqual([[(lease["id"], lease["note"], lease["since_at"]) for lease in unit["leases"]]
                              for unit in after["gpus"]],
                             [[(lease["id"], lease["note"], lease["since_at"]) for lease in unit["leases"]]
                              for unit in before["gpus"]])
            self.assertEqual([lease["id"] for lease in after["waiting"]], [before["waiting"][0]["id"]])
        job.finish()
        waiter.expect("holding")
        self.assert_cleaned_between(GPU0, "tenant1", "tenant2")
        self.gpuvalet("release", user="tenant3")
        self.assertFalse(self.can_open(self.nodes[1], "tenant3"))

    def test_a_job_that_ends_while_the_daemon_is_away_is_cleaned_up_after(self):
        job = self.escaped_holder(1)
        self.stop()
        job.kill()
        job.wait()
        self.start_daemon()
        self.job_holding(1, user="tenant2")
        self.assertFalse(is_running(job.holder))
        self.assert_cleaned_between(GPU1, "tenant1", "tenant2")

    def test_a_quarantine_and_a_drain_are_remembered(self):
        self.refuse_writes(GPU1, "run_cleaner_shader")
        self.gpuvalet("clean", "1", status=None)
        self.clear_faults()
        self.gpuvalet("drain", "0", "--reason", "new fan")
        self.kill()
        status = self.status()
        self.assertEqual([unit["state"] for unit in status["gpus"]], ["offline", "quarantined"])
        self.assertIn("new fan", status["gpus"][0]["reason"])
        self.gpuvalet("resume", "0")
        self.gpuvalet("clean", "1")

    def test_a_lost_state_file_makes_gpus_dirty_kills_nobody_and_gives_an_old_job_nothing(self):
        job = self.holding(["gpuvalet", "run", "-g", "0", "--stable-power", "--", "sh", "-c",
                            f'exec 4<>{self.nodes[0]}; {REOPEN.replace("opened", "opened || echo refused")}',
                            self.nodes[1]], user="tenant1")
        self.stop()
        harness.STATE.unlink()
        since = self.log.mark()
        self.start_daemon()
        self.assertIn("state is damaged or was lost", " ".join(self.status()["warnings"]))
        self.execute(["pgrep", "gpuvalet-power"], status=1)
        self.assertIn(f"pid {job.pid}", self.wait_state(0, "occupied")["reason"])
        self.wait_state(1, "ready")
        self.assertTrue(self.log.events("clean", after=since, pci=GPU1, cleaned=1))
        self.hold("-g", "1", user="tenant2")
        job.send_line()
        self.assertEqual(job.expect("^(opened|refused)")[1], "refused")
        self.assertEqual(job.finish(), 0)
        self.job_holding(0, user="tenant2")
        self.assert_cleaned_between(GPU0, "tenant1", "tenant2")

    def test_a_client_starts_the_daemon_through_its_socket_with_a_watchdog(self):
        self.systemctl("stop", "gpuvalet.service")
        self.gpuvalet("run", "--", "true", user="tenant1")
        shown = self.systemctl("show", "--property=ActiveState,WatchdogUSec", "gpuvalet.service").stdout.split()
        self.assertEqual(sorted(shown), ["ActiveState=active", "WatchdogUSec=30s"])
