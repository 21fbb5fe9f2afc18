"""The cases that have threads, again under ThreadSanitizer: the library's and the worker's."""

from tests.native import harness
from tests.native.client import test_library
from tests.support import paths, testkit
from tests.support.lease_driver import LeaseDriver

OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1"}


class Sanitized(harness.DaemonTest):
    def program(self, name):
        self.execute([paths.TOP / "tests/tools/build.sh", "thread"], timeout=900)
        path = paths.built(name, "thread")
        self.assertIn("__tsan_init", self.execute(["nm", path]).stdout)
        # gcc 12's runtime cannot start where the kernel spreads addresses over more than 28 bits.
        fixed = ["setarch", "--addr-no-randomize"]
        return [*fixed, path] if self.execute([*fixed, "true"], status=None).returncode == 0 else [path]


@testkit.slow
class Library(Sanitized, test_library.Threads):
    def driver(self):
        driver = LeaseDriver(self, self.program("lease-driver"), env=OPTIONS)
        self.addCleanup(self.finish_quietly, driver.process)
        return driver


@testkit.slow
class Units(Sanitized):
    def test_the_library_against_a_worker(self):
        self.execute(self.program("broker_test"), env=OPTIONS)

    def test_the_relay(self):
        self.execute(self.program("relay_test"), env=OPTIONS)
