"""A booking's start, under the gate and by the calendar."""

from tests.support import testkit
from tests.support.guest.tenants import TenantTest


class Bookings(TenantTest):
    def wait_reserved(self, gpu):
        self.wait_status(lambda now: [(lease["user"], lease["state"]) for lease in testkit.unit_of(now, gpu)["leases"]] ==
                         [("tenant1", "active")])

    @testkit.slow
    def test_it_follows_the_date_and_a_job_that_was_told_gives_way(self):
        self.reconfigure("[Daemon]\nWarnBefore=1s\n")
        self.addCleanup(self.gpuvalet, "release", "--all", "--force", user="tenant1", status=None)
        self.gpuvalet("reserve", "-g", "0", "--at", "in 24h", user="tenant1")
        self.execute(["date", "--set", "+24 hours"])
        self.addCleanup(self.execute, ["date", "--set", "-24 hours"])
        self.wait_reserved(0)
        self.assertTrue(self.can_open(self.nodes[0], "tenant1"))

        self.addCleanup(self.gpuvalet, "release", "--all", "--force", user="tenant3", status=None)
        self.gpuvalet("reserve", "-g", "1", "--at", "in 1h", "--for", "2h", user="tenant3")
        job = self.hold("-g", "1", user="tenant2")
        self.assertRegex(job.output, "tenant3 has booked GPU 1 from .* if they come for it")
        self.execute(["date", "--set", "+1 hour"])
        self.addCleanup(self.execute, ["date", "--set", "-1 hour"])
        booker = self.spawn(["gpuvalet", "run", "-g", "1", "--", "true"], user="tenant3")
        job.expect("tenant3 has come for the booking of GPU 1")
        job.finish()
        self.assertEqual(booker.finish(), 0)
        self.assertTrue(self.can_open(self.nodes[1], "tenant3"))
        self.assertFalse(self.can_open(self.nodes[1], "tenant2"))
