"""The Debian packages and the RPMs, from installation to removal."""

import json
import os
import pathlib

from tests.guest import harness
from tests.support import testkit

PACKAGES = "gpuvalet libgpuvalet0 libgpuvalet-dev libpam-gpuvalet"
SESSION_STACK = pathlib.Path("/etc/pam.d/common-session")
HISTORY = pathlib.Path("/var/lib/gpuvalet/history.jsonl")
SETTINGS = "[Daemon]\nClean=best-effort\n"
INSTALL_TIMEOUT = 300
KEEP_TRYING = """
import os, sys, time
print("trying", flush=True)
while True:
    try:
        os.open(sys.argv[1], os.O_RDONLY)
        break
    except PermissionError:
        time.sleep(0.1)
"""


class PackageTest(harness.GuestTest):
    bare = True

    def setUp(self):
        super().setUp()
        self.execute("usermod --append --groups render tenant3")
        self.devices_before, self.session_stack_before = self.devices(), SESSION_STACK.read_text()

    def dpkg(self, arguments):
        done = self.execute(f"dpkg {arguments}", env={"DEBIAN_FRONTEND": "noninteractive"}, timeout=INSTALL_TIMEOUT)
        self.assertNotRegex(done.stdout + done.stderr, "(?i)failed|could not")

    def devices(self):
        """Each node's owner, mode and ACL, and the tags by which logind hands it out."""
        nodes = "/dev/kfd /dev/dri/card* /dev/dri/renderD*"
        listing = self.execute(f"udevadm settle && getfacl --absolute-names {nodes} && "
                               f"udevadm info --query=property --property=DEVNAME,CURRENT_TAGS {nodes}").stdout
        return [set(line.split(":")) if "TAGS" in line else line for line in listing.splitlines()]

    def history(self):
        leases = json.loads(self.gpuvalet("history", "--json").stdout)["leases"]
        return [[lease[key] for key in ("id", "user", "note", "since_at", "state")] for lease in leases]

    def assert_it_leases(self, gpu):
        """Returns the GPU's node."""
        node = harness.render_node(self.wait_state(gpu, "ready"))
        self.assertFalse(self.can_open(node, "tenant3"))
        self.execute(self.login("tenant1", f"gpuvalet run -g {gpu} --note first -- gpu-holder {node} kfd"))
        self.wait_state(gpu, "ready")
        return node

    def upgrade_under_a_job(self, gpu, node, upgrade):
        self.configure(SETTINGS, apply="reload")
        job = self.spawn(["gpuvalet", "run", "-g", gpu, "--", "sh", "-c",
                          f"while exec 3<>{node}; do echo opened; read line || exit 0; done"], user="tenant1")
        job.expect("^opened$")
        # Another tenant tries the GPU from before the upgrade until after it.
        other = self.spawn(["python3", "-c", KEEP_TRYING, node], user="tenant3")
        other.expect("^trying$")
        lease, old_daemon, history = self.unit(gpu)["leases"][0]["id"], self.daemon_pid(), self.history()
        self.assertEqual([(note, state) for _, _, note, _, state in history], [("first", "ended"), (None, "running")])

        upgrade()
        self.assertNotIn(self.daemon_pid(), (0, old_daemon))
        self.assertEqual([(each["id"], each["user"]) for each in self.unit(gpu)["leases"]], [(lease, "tenant1")])
        self.assertEqual(self.history(), history)
        self.assertEqual(harness.CONFIG.read_text(), SETTINGS)
        self.assertIsNone(other.poll(), "the gate opened during the upgrade")
        other.close()
        job.send_line()
        job.expect("^opened$")
        self.assertEqual(job.finish(), 0)
        self.wait_state(gpu, "ready")
        self.assert_it_runs_a_detached_job(gpu, node)

    def assert_it_runs_a_detached_job(self, gpu, node):
        submit = self.login("tenant2", f"gpuvalet run --detach -g {gpu} -- gpu-holder {node} kfd")
        job = self.execute(submit).stdout.strip()
        self.gpuvalet("wait", job, user="tenant2")
        self.assertIn("holding", self.gpuvalet("logs", job, user="tenant2").stdout)
        self.wait_state(gpu, "ready")

    def assert_removed(self, node):
        """The host is as it was, but for the configuration and the history."""
        self.assertEqual(self.devices(), self.devices_before)
        self.assertTrue(self.can_open(node, "tenant3"))
        self.assertTrue(self.can_open("/dev/kfd", "tenant3"))
        self.assertEqual(SESSION_STACK.read_text(), self.session_stack_before)
        self.assertEqual(os.listdir("/sys/fs/bpf"), [])
        self.assertEqual(self.systemctl("list-units", "--no-legend", "*gpuvalet*").stdout, "")
        self.execute(["pgrep", "--list-full", "^gpuvalet"], status=1)
        self.assertIn('"first"', HISTORY.read_text())

    def assert_nothing_is_left(self):
        """udev keeps every tag that a device has had until the next boot."""
        left = self.execute("find /etc /run /usr/bin /usr/sbin /usr/libexec /usr/lib/systemd /usr/lib/udev /var/lib "
                            "/usr/lib/x86_64-linux-gnu /usr/lib64 /sys/fs/cgroup -name '*gpuvalet*' "
                            "! -path '/run/udev/tags/*'").stdout
        self.assertEqual(left, "")


@testkit.slow
class Upgrade(PackageTest):
    machines = ("workstation",)
    volumes = ("packages",)

    def test_the_last_release_is_upgraded_under_a_job_and_purged(self):
        self.dpkg("--install /mnt/packages/old/*.deb")
        # Nothing is known of these GPUs' past, and they have no cleaner.
        self.configure(SETTINGS, apply="reload")
        node = self.assert_it_leases(1)
        self.assertNotEqual(self.devices(), self.devices_before)

        # The admin's answer, when dpkg asks which configuration to keep.
        self.upgrade_under_a_job(1, node, lambda: self.dpkg("--force-confold --install /mnt/packages/new/*.deb"))
        self.assertIn("pam_gpuvalet.so", SESSION_STACK.read_text())
        self.execute(self.login("tenant1", "true"))
        self.execute("! journalctl --boot --grep 'unable to dlopen'")

        self.dpkg(f"--remove {PACKAGES}")
        self.assert_removed(node)
        self.assertEqual(harness.CONFIG.read_text(), SETTINGS)
        self.dpkg(f"--purge {PACKAGES}")
        self.assert_nothing_is_left()


@testkit.slow
class Debian(PackageTest):
    volumes = ("packages",)

    def test_install_and_purge(self):
        self.dpkg("--install /mnt/packages/new/*.deb")
        node = self.assert_it_leases(0)
        self.assertIn("pam_gpuvalet.so", SESSION_STACK.read_text())
        self.assertIn("copying one", self.execute(["broker-client", "1", "stream"], input="one\n", user="tenant2").stdout)
        self.dpkg(f"--purge {PACKAGES}")
        self.assertTrue(self.can_open(node, "tenant3"))
        self.assert_nothing_is_left()


@testkit.slow
class RPM(PackageTest):
    volumes = ("rpm",)

    def rpm(self, arguments):
        """Debian's rpm knows of no installed package."""
        done = self.execute(f"rpm --nodeps {arguments}", timeout=INSTALL_TIMEOUT)
        self.assertNotRegex(done.stdout + done.stderr, "(?i)failed|could not")

    def test_install_upgrade_under_a_job_and_erase(self):
        self.execute("cp -a /mnt/rpm/usr / && echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf")
        self.rpm("--install /mnt/rpm/*.rpm")
        self.systemctl("enable", "--now", "gpuvalet")
        node = self.assert_it_leases(0)
        # This runs the scripts of both the new and the old package, as an upgrade does.
        self.upgrade_under_a_job(0, node, lambda: self.rpm("--reinstall /mnt/rpm/*.rpm"))

        self.rpm("--erase gpuvalet gpuvalet-libs gpuvalet-devel gpuvalet-pam")
        self.assert_removed(node)
        self.assertEqual(harness.CONFIG.with_suffix(".conf.rpmsave").read_text(), SETTINGS)
        self.execute("rm -r /etc/gpuvalet /var/lib/gpuvalet /run/gpuvalet")
        self.assert_nothing_is_left()
