"""Settings and calls that the driver has gained since Linux 6.12."""

from tests.guest import harness
from tests.support.guest.tenants import GPU1, TenantTest

# Each context gets the GPUs that the gate allows when it is made.
SECOND_CONTEXT = """
import fcntl, os, sys
first = os.open("/dev/kfd", os.O_RDWR)
print("first", flush=True)
input()
fcntl.ioctl(os.open("/dev/kfd", os.O_RDWR), 0x4b27)  # AMDKFD_IOC_CREATE_PROCESS
print("second", flush=True)
sys.stdin.read()
"""


class NewestDriver(TenantTest):
    machines = ("mi300x@newest",)

    def test_an_admin_s_isolation_mode_comes_back(self):
        isolation = harness.DRIVER / GPU1 / "enforce_isolation"
        self.addCleanup(isolation.write_text, "0")
        isolation.write_text("2")
        self.gpuvalet("isolation", "1", "on")
        self.assertEqual(isolation.read_text(), "1\n")
        self.gpuvalet("isolation", "1", "auto")
        self.assertEqual(isolation.read_text(), "2\n")

    def test_a_secondary_kfd_context_holds_a_gpu_that_the_first_has_not(self):
        self.gpuvalet("reserve", "-g", "0", user="tenant1")
        process = self.spawn(["python3", "-IS", "-c", SECOND_CONTEXT], user="tenant1")
        process.expect("first")
        self.gpuvalet("reserve", "-g", "1", user="tenant1")
        process.send_line()
        process.expect("second")
        self.gpuvalet("revoke", "1")
        self.wait_state(1, "ready")
        self.assertIsNotNone(process.poll())
        self.gpuvalet("revoke", "0")
