"""The guest is what the other tests take it for."""

import os
import pathlib

from tests.guest import harness


class Machine(harness.GuestTest):
    def test_tenants_are_in_no_group_but_their_own(self):
        for tenant in harness.UIDS:
            self.assertEqual(self.execute(["id", "-Gn"], user=tenant).stdout, f"{tenant}\n")

    def test_there_is_no_network(self):
        self.assertEqual(os.listdir("/sys/class/net"), ["lo"])

    def test_a_login_gets_a_session(self):
        cgroup = self.execute(self.login("tenant1", "cat /proc/self/cgroup")).stdout
        self.assertRegex(cgroup, r"^0::/user.slice/user-1001.slice/session-\w+.scope$")

    def test_debugfs_and_bpffs_are_mounted(self):
        mounts = pathlib.Path("/proc/mounts").read_text()
        self.assertIn(" /sys/kernel/debug debugfs ", mounts)
        self.assertIn(" /sys/fs/bpf bpf ", mounts)
