"""A job under `gpuvalet run` behaves as it would without, and a native lease from the library opens the gate."""

import errno
import pathlib
import signal

from tests.guest import harness
from tests.support.lease_driver import ENDED, NATIVE, LeaseDriver
from tests.support.terminal import Terminal


def cgroup_of(pid):
    return pathlib.Path(f"/proc/{pid}/cgroup").read_text().strip()


class Run(harness.GuestTest):
    def test_job_control_in_a_login_shell(self):
        node = harness.render_node(self.unit(0))
        shell = Terminal(self, ["runuser", "--login", "tenant1", "--session-command", "exec bash --norc -i"], columns=200)
        shell.type("PS1='status=$? '\n")
        shell.expect(r"status=0 ")
        job = f'echo on $(tty) >/dev/tty; while read -r word; do true <{node} && echo "opened for $word"; done'
        shell.type(f"gpuvalet run -g 0 -- sh -c '{job}'\n")
        shell.expect(r"on /dev/pts/\d+")
        shell.type("\x1a")
        shell.expect(rf"Stopped(?s:.*)status={128 + signal.SIGTSTP} ")
        self.assertEqual(self.unit(0)["state"], "leased")
        shell.type("fg\n")
        shell.expect(r"gpuvalet run .*\n")
        shell.type("me\n")
        shell.expect("opened for me")
        shell.type("\x03")
        shell.expect(rf"status={128 + signal.SIGINT} ")
        self.wait_state(0, "ready")

        self.hold("-g", "0", user="tenant2")
        shell.type("gpuvalet run -g 0 true\n")
        shell.expect("place 1 in line")
        shell.type("\x03")
        shell.expect(rf"status={128 + signal.SIGINT} ")
        self.wait_status(lambda status: not status["waiting"])

    def test_signals_and_exit_status_are_the_command_s(self):
        script = 'trap "exit 7" HUP; echo "pid $$ sees ${ROCR_VISIBLE_DEVICES-all}"; sleep 1000 & wait'
        job = self.spawn(["gpuvalet", "run", "sh", "-c", script], user="tenant1", env={"ROCR_VISIBLE_DEVICES": "1"})
        job.expect(f"^pid {job.pid} sees all\n")
        job.send_signal(signal.SIGHUP)
        self.assertEqual(job.finish(), 7)
        self.assertNotIn("gpuvalet:", job.output)

    def test_only_an_admin_revokes_and_the_tenant_reads_why(self):
        job = self.hold("-g", "1", user="tenant1")
        self.assertIn("admin", self.gpuvalet("revoke", "1", user="tenant2", status=77).stderr.lower())
        self.gpuvalet("revoke", "1", "--reason", "firmware update at noon")
        job.expect(r"^gpuvalet: lease \d+ has ended: .*firmware update at noon")
        self.assertEqual(job.wait(harness.TIMEOUT), -signal.SIGTERM)


class NativeLease(harness.GuestTest):
    def leased_driver(self):
        driver = LeaseDriver(self, user="tenant1")
        driver.must("gpus", "1")
        driver.home = cgroup_of(driver.process.pid)
        driver.must("acquire", NATIVE)
        return driver

    def test_it_opens_its_gpu_alone_and_survives_the_release(self):
        other, own = map(harness.render_node, self.status()["gpus"])
        driver = self.leased_driver()
        self.assertEqual(driver.call("open", other), -errno.EPERM)
        self.assertFalse(self.can_open(own, "tenant1"))
        driver.must("close", driver.must("open", own))

        driver.must("power", 4)
        self.assertEqual(self.unit(1)["power"]["user"], "tenant1")
        self.restart()
        driver.must("power", 0)
        self.assertIsNone(self.unit(1)["power"])

        driver.must("free")
        self.assertEqual(cgroup_of(driver.process.pid), driver.home)
        self.wait_state(1, "ready")
        self.assertEqual(driver.call("open", own), -errno.EPERM)
        self.assertEqual(driver.process.finish(), 0)

    def test_a_revocation_spares_a_process_that_holds_nothing(self):
        driver = self.leased_driver()
        self.gpuvalet("revoke", "1")
        self.assertEqual(driver.call("poll", ENDED), ENDED)
        self.wait_state(1, "ready")
        self.assertEqual(driver.process.finish(), 0)

    def test_a_process_that_still_holds_the_gpu_ends_with_the_release(self):
        driver = self.leased_driver()
        driver.must("open", harness.render_node(self.unit(1)))
        driver.send("release")
        self.assertEqual(driver.process.wait(harness.TIMEOUT), -signal.SIGTERM)
        self.wait_state(1, "ready")
