"""A job's processes stay the job's when systemd moves them to a scope, and the history learns how the job ended."""

import contextlib
import json
import pathlib
import signal

from tests.guest import harness

SCOPE = ["systemd-run", "--user", "--scope", "--quiet"]
SESSION = {"XDG_RUNTIME_DIR": "/run/user/1001"}
# Says for each line of input which of the nodes a child opens.
PROBE = 'echo "pid $$"; while read -r _; do for node; do (: <$node) 2>&- && printf y || printf n; done; echo .; done'


class MovedTest(harness.GuestTest):
    def setUp(self):
        super().setUp()
        units = [unit for unit in self.status()["gpus"] if unit["mode"] == "managed"]
        self.gpus, self.nodes = [unit["id"] for unit in units], list(map(harness.render_node, units))

    def start_probe(self, *wrapper, **options):
        probe = self.spawn([*wrapper, "sh", "-c", PROBE, "probe", *self.nodes], **options)
        probe.shell = int(probe.expect(r"^pid (\d+)\n")[1])
        self.assertRegex(pathlib.Path(f"/proc/{probe.shell}/cgroup").read_text(), r"/run-\w+\.scope\n$")
        return probe

    @staticmethod
    def opens(probe):
        probe.send_line()
        return probe.expect(r"^([yn]+)\.\n")[1]

    def last_leases(self, count):
        return json.loads(self.gpuvalet("history", "--json").stdout)["leases"][-count:]


class UserScope(MovedTest):
    def test_a_job_keeps_its_own_gpu_in_its_user_s_scope_until_it_ends(self):
        self.start_user_manager("tenant1")
        tenant = {"user": "tenant1", "env": SESSION}
        whole = self.start_probe("gpuvalet", "run", "-g", self.gpus[0], "--", *SCOPE, **tenant)
        # The probe is an orphan, and takes no notice of SIGTERM.
        self.reconfigure("[Daemon]\nKillGrace=200ms\n")
        parent = 'trap "" TERM; trap "exit 3" USR1; exec 3<&0; ("$@" <&3 &); sleep 1000 & wait'
        child = self.start_probe("gpuvalet", "run", "-g", self.gpus[1], "--", "sh", "-c", parent, "job", *SCOPE, **tenant)
        outsider = self.start_probe(*SCOPE, **tenant)
        self.assertEqual(list(map(self.opens, (whole, child, outsider))), ["yn", "ny", "nn"])

        self.restart()
        self.assertEqual(list(map(self.opens, (whole, child, outsider))), ["yn", "ny", "nn"])
        child.send_signal(signal.SIGUSR1)
        child.expect(rf"ending 2 processes that the command left behind: .*sh \(pid {child.shell}\).*gpuvalet reserve")
        self.wait_state(self.gpus[1], "ready")
        harness.wait_exit(child.shell, timeout=0)

        self.gpuvalet("revoke", self.gpus[0])
        self.assertEqual(whole.wait(harness.TIMEOUT), -signal.SIGTERM)
        self.wait_state(self.gpus[0], "ready")
        self.assertEqual(self.opens(outsider), "nn")
        self.assertEqual([(lease["cause"], lease["exit_status"], lease["signal"]) for lease in self.last_leases(2)],
                         [("revoked", 128 + signal.SIGTERM, signal.SIGTERM), ("exited", 3, None)])

    def test_a_process_that_keeps_changing_its_pid_ends_too(self):
        self.reconfigure("[Daemon]\nKillGrace=200ms\n")
        script = 'trap "" TERM; grep ^0:: /proc/self/cgroup; again() { sleep 0.02; again & }; again'
        job = self.spawn(["gpuvalet", "run", "-g", self.gpus[0], "--", "systemd-run", "--scope", "--quiet", "sh", "-c", script])
        events = pathlib.Path("/sys/fs/cgroup" + job.expect(r"^0::(.*\.scope)\n")[1], "cgroup.events")
        job.expect("left behind")
        self.wait_state(self.gpus[0], "ready")
        with contextlib.suppress(FileNotFoundError):  # systemd removes an empty scope
            self.assertIn("populated 0", events.read_text())


class SystemScope(MovedTest):
    machines = ("mi300x", "mi300x@newest", "workstation@6.1")

    def test_root_stays_confined_and_its_exit_is_learned_while_no_daemon_runs(self):
        job = self.start_probe("gpuvalet", "run", "-g", self.gpus[1], "--", "systemd-run", "--scope", "--quiet")
        self.systemctl("stop", *harness.UNITS)
        self.assertEqual(self.opens(job), "ny".ljust(len(self.gpus), "n"))
        job.send_signal(signal.SIGKILL)
        job.wait(harness.TIMEOUT)
        self.start_daemon()
        self.wait_state(self.gpus[1], "ready")
        self.assertEqual(self.last_leases(1)[0]["signal"], signal.SIGKILL)
