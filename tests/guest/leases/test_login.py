"""pam_gpuvalet under real sshd and runuser."""

import json
import os
import pathlib
import signal
import subprocess

from tests.guest import harness
from tests.support import testkit

COMMON = pathlib.Path("/etc/pam.d/common-session")
RUNUSER = pathlib.Path("/etc/pam.d/runuser-l")
KEY = pathlib.Path("/run/login-test-key")
SHELL = "echo in; exec cat"


def set_up_ssh():
    """Once in a boot: the profile as an installation enables it, and a key that opens every tenant's account."""
    if not KEY.exists():
        subprocess.run(f"""DEBIAN_FRONTEND=noninteractive pam-auth-update --package
            ssh-keygen -q -t ed25519 -N '' -f {KEY}
            install -m 644 {KEY}.pub /etc/ssh/login-test-keys
            printf 'AuthorizedKeysFile /etc/ssh/login-test-keys\\n' >/etc/ssh/sshd_config.d/login-test.conf
            cp {COMMON} {KEY}.pam
            sed -i /pam_gpuvalet/d {COMMON}
            systemctl start ssh""", shell=True, check=True, timeout=harness.TIMEOUT)


class LoginTest(harness.GuestTest):
    def replace(self, path, text):
        self.addCleanup(path.write_text, path.read_text())
        path.write_text(text)

    def use_with_runuser(self, options=""):
        self.replace(RUNUSER, f"{RUNUSER.read_text()}session required pam_gpuvalet.so {options}\n")

    def log_in(self, command):
        session = self.spawn(command)
        session.expect(r"^in\r?\n")
        return session

    def leases(self):
        return [(lease["user"], lease["kind"]) for unit in self.status()["gpus"] for lease in unit["leases"]]


class Leases(LoginTest):
    def use_with_ssh(self, options):
        set_up_ssh()
        enabled = pathlib.Path(f"{KEY}.pam").read_text()
        self.assertIn("pam_gpuvalet.so", enabled)
        self.replace(COMMON, enabled.replace("pam_gpuvalet.so", f"pam_gpuvalet.so {options}"))

    @staticmethod
    def ssh(user, *words):
        return ["ssh", "-i", KEY, "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
                "-o", "KexAlgorithms=curve25519-sha256", "-o", "LogLevel=error", f"{user}@127.0.0.1", *words]

    def wait_login_lease(self):
        status = self.wait_status(lambda now: any(unit["leases"] for unit in now["gpus"]))
        return next(unit for unit in status["gpus"] if unit["leases"])

    @testkit.slow
    def test_the_lease_lasts_from_the_first_login_to_the_last_logout(self):
        self.use_with_ssh("lease")
        self.use_with_runuser("lease")
        self.log_in(["runuser", "-l", "-s", "/bin/sh", "daemon", "-c", SHELL])
        transfer = self.log_in(self.ssh("tenant1", SHELL))
        self.assertEqual(self.leases(), [])
        self.assertEqual(transfer.finish(), 0)
        first = self.spawn(self.ssh("tenant1", "-tt"))
        first.expect("gpuvalet: GPU .: leased to you")
        unit = self.wait_login_lease()
        second = self.log_in(self.login("tenant1", SHELL))
        self.assertEqual(self.leases(), [("tenant1", "login")])
        self.assertFalse(self.can_open(harness.render_node(unit), "tenant2"))

        self.assertEqual(second.finish(), 0)
        self.assertTrue(self.can_open(harness.render_node(unit), "tenant1"))
        leaving = self.log.mark()
        first.send_line("exit 0")
        self.assertEqual(first.finish(), 0)
        self.log.wait("clean", after=leaving, pci=unit["pci"], cleaned=1)
        self.wait_state(unit["id"], "ready")
        self.assertFalse(self.can_open(harness.render_node(unit), "tenant1"))

    @testkit.slow
    def test_a_job_under_tmux_survives_logout(self):
        self.use_with_ssh("lease without_terminal")
        session = self.log_in(self.ssh("tenant1", "echo in; exec sh"))
        unit = self.wait_login_lease()
        node = harness.render_node(unit)
        session.send_line(f"tmux new-session -d 'exec sleep infinity <>{node}'")
        job = self.log.wait("open", uid=1001, node=os.path.basename(node)).pid
        sshd = self.execute(["pgrep", "-f", r"^sshd: tenant1 \[priv\]"]).stdout
        self.assertEqual(session.finish(), 0)
        harness.wait_exit(int(sshd))

        self.assertEqual(self.leases(), [("tenant1", "login")])
        self.assertEqual(os.readlink(f"/proc/{job}/fd/0"), node)
        harness.wait_exit(job, send=signal.SIGTERM)
        self.wait_state(unit["id"], "ready")

    @testkit.slow
    def test_a_killed_session_counts_as_a_logout(self):
        self.use_with_runuser("lease=2")
        session = self.log_in(self.login("tenant1", SHELL))
        self.wait_status(lambda now: all(unit["leases"] for unit in now["gpus"]))
        self.assertEqual(self.execute(self.login("tenant2", "echo in")).stdout, "in\n")
        self.assertEqual({user for user, _ in self.leases()}, {"tenant1"})
        session.kill()
        self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"]))

    @testkit.slow
    def test_a_login_goes_on_with_the_daemon_stopped_or_dead(self):
        self.use_with_runuser("lease")
        daemon = self.daemon_pid()
        os.kill(daemon, signal.SIGSTOP)
        try:
            self.assertEqual(self.execute(self.login("tenant1", "echo in")).stdout, "in\n")
        finally:
            os.kill(daemon, signal.SIGCONT)
        self.systemctl("stop", *harness.UNITS)
        self.addCleanup(self.start_daemon)
        self.assertEqual(self.execute(self.login("tenant1", "echo in")).stdout, "in\n")
        logged = self.execute(f"journalctl --sync; journalctl -t runuser --since=@{self.began:.6f} -o cat").stdout
        self.assertRegex(logged, "(?s)login of uid 1001 goes on.*did not answer.*logout of.*is not running")


class OpenGpus(LoginTest):
    def test_an_open_gpu_is_cleaned_at_login_and_at_the_last_logout(self):
        pci = "0000:05:00.0"
        self.reconfigure(f"[GPU {pci}]\nMode=open\n")
        self.use_with_runuser()
        self.settled()
        node = harness.render_node(self.unit(0))
        resident = self.spawn(f"exec 3<>{node}; {SHELL}", user="tenant2")
        resident.expect("in")
        arriving = self.log.mark()
        session = self.log_in(self.login("tenant1", SHELL))
        self.log.wait("clean", after=arriving, pci=pci, cleaned=1)
        self.assertEqual(self.leases(), [])

        leaving = self.log.mark()
        self.assertEqual(session.finish(), 0)
        self.log.wait("clean", after=leaving, pci=pci, cleaned=1)
        self.wait_state(0, "ready")
        cleans = json.loads(self.gpuvalet("history", "--json").stdout)["upkeep"]
        self.assertEqual(cleans[-1]["remark"], "1 other process still had it open")
        self.assertIsNone(resident.poll())
