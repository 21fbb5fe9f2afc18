"""The Debian packages, from installation to purge."""

import os
import pathlib

from tests.guest import harness
from tests.support import testkit

PACKAGES = "gpuvalet libgpuvalet0 libgpuvalet-dev libpam-gpuvalet"
SESSION_STACK = pathlib.Path("/etc/pam.d/common-session")
SETTINGS = "[Daemon]\nClean=best-effort\n"
DPKG_TIMEOUT = 300


@testkit.slow
class Packages(harness.GuestTest):
    machines = ("workstation",)
    bare = True
    volumes = ("packages",)

    def dpkg(self, arguments):
        self.execute(f"dpkg {arguments}", env={"DEBIAN_FRONTEND": "noninteractive"}, timeout=DPKG_TIMEOUT)

    def devices(self):
        """Each node's owner, mode and ACL, and the tags by which logind hands it out."""
        nodes = "/dev/kfd /dev/dri/card* /dev/dri/renderD*"
        listing = self.execute(f"udevadm settle && getfacl --absolute-names {nodes} && "
                               f"udevadm info --query=property --property=DEVNAME,CURRENT_TAGS {nodes}").stdout
        return [set(line.split(":")) if "TAGS" in line else line for line in listing.splitlines()]

    def test_install_upgrade_under_a_job_and_purge(self):
        self.execute("usermod --append --groups render tenant3")
        devices, session_stack = self.devices(), SESSION_STACK.read_text()

        self.dpkg("--install /mnt/packages/old/*.deb")
        node = harness.render_node(self.wait_state(1, "ready"))
        self.assertFalse(self.can_open(node, "tenant3"))
        self.assertNotEqual(self.devices(), devices)
        self.assertIn("pam_gpuvalet.so", SESSION_STACK.read_text())

        # Nothing is known of these GPUs' past, and they have no cleaner.
        self.configure(SETTINGS, apply="reload")
        job = self.spawn(["gpuvalet", "run", "-g", "1", "--", "sh", "-c",
                          f"while exec 3<>{node}; do echo opened; read line || exit 0; done"], user="tenant1")
        job.expect("^opened$")
        # Another tenant tries the GPU from before the upgrade until after it.
        other = self.spawn(f"echo trying; while ! true 2>/dev/null <{node}; do sleep 0.2; done", user="tenant3")
        other.expect("^trying$")
        lease, old_daemon = self.unit(1)["leases"][0]["id"], self.daemon_pid()

        self.dpkg("--install /mnt/packages/new/*.deb")
        self.assertNotIn(self.daemon_pid(), (0, old_daemon))
        self.assertEqual([(each["id"], each["user"]) for each in self.unit(1)["leases"]], [(lease, "tenant1")])
        self.assertEqual(harness.CONFIG.read_text(), SETTINGS)
        self.assertIsNone(other.poll(), "the gate opened during the upgrade")
        other.close()
        job.send_line()
        job.expect("^opened$")
        self.assertEqual(job.finish(), 0)
        self.wait_status(lambda status: not any(unit["leases"] for unit in status["gpus"]))

        self.dpkg(f"--purge {PACKAGES}")
        self.assertEqual(self.devices(), devices)
        self.assertTrue(self.can_open(node, "tenant3"))
        self.assertTrue(self.can_open("/dev/kfd", "tenant3"))
        self.assertEqual(SESSION_STACK.read_text(), session_stack)
        self.assertEqual(os.listdir("/sys/fs/bpf"), [])
        self.assertFalse(os.path.exists("/run/gpuvalet"))
        left = self.execute("find /etc /usr/lib/systemd /usr/lib/udev /var/lib -name '*gpuvalet*'").stdout
        self.assertEqual(left, "")
