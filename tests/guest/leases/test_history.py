"""The history where it takes a real container or a real clock."""

import json

from tests.guest import harness


class History(harness.GuestTest):
    def test_a_container_with_the_socket_is_not_shown_it(self):
        for user in ("root", "tenant1"):
            refused = self.execute(["unshare", "--map-root-user", "gpuvalet", "history"], user=user, status=77)
            self.assertIn("inside a container", refused.stderr)

    def test_a_step_of_the_clock_is_not_billed(self):
        def stepped():
            return next(lease for lease in json.loads(self.gpuvalet("history", "--json").stdout)["leases"]
                        if lease["note"] == "stepped")

        job = self.hold("-g", "0", "--note", "stepped")
        self.execute(["date", "--set", "+30 days"])
        self.addCleanup(self.execute, ["date", "--set", "-30 days"])
        running = stepped()
        job.finish()
        self.wait_state(0, "ready")
        for lease, state in ((running, "running"), (stepped(), "ended")):
            self.assertEqual(lease["state"], state)
            self.assertLess(lease["gpu_hours"], 0.1)
