"""A booking's start, under the gate and by the calendar."""

from tests.support import testkit
from tests.support.guest.tenants import TenantTest


class Bookings(TenantTest):
    def wait_reserved(self, gpu):
        self.wait_status(lambda now: [(lease["user"], lease["state"]) for lease in testkit.unit_of(now, gpu)["leases"]] ==
                         [("tenant1", "active")])

    @testkit.slow
    def test_it_follows_the_date_and_ends_only_a_job_that_was_told(self):
        self.addCleanup(self.gpuvalet, "release", "--all", "--force", user="tenant1", status=None)
        self.gpuvalet("reserve", "-g", "0", "--at", "in 24h", user="tenant1")
        self.execute(["date", "--set", "+24 hours"])
        self.addCleanup(self.execute, ["date", "--set", "-24 hours"])
        self.wait_reserved(0)
        self.assertTrue(self.can_open(self.nodes[0], "tenant1"))

        blocker = self.hold("-g", "1", user="tenant3")
        job = self.spawn(["gpuvalet", "run", "-g", "1", "--", "sleep", "infinity"], user="tenant2")
        job.expect("waiting")
        self.gpuvalet("reserve", "-g", "1", "--at", "in 8s", user="tenant1")
        self.assertEqual(blocker.finish(), 0)
        job.expect("tenant1 has booked GPU 1 from .* so this lease ends then")
        job.expect("has ended: a booking of its GPU has begun")
        self.assertNotEqual(job.finish(), 0)
        self.wait_reserved(1)
        self.assertFalse(self.can_open(self.nodes[1], "tenant2"))
