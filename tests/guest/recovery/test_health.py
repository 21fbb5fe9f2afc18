"""Memory errors of the emulated GPU, as the real driver counts them and retires pages for them.

Each deferred error retires 8 pages here, since the other half of its row lies beyond this GPU's VRAM. Nothing takes a
page back, so the whole story is one case.
"""

import json

from tests.guest import harness
from tests.support import testkit

PCI = "0000:05:00.0"
ONE_ERROR = "drained for 1 new uncorrectable memory error"


@testkit.slow
class Health(harness.GuestTest):
    machines = ("mi300x-ras", "mi300x-ras@newest")

    def error(self, kind, gib):
        self.log.command(f"{kind}-error {PCI} {gib << 30}")

    def wait_health(self, **counts):
        """Only the first status that this sees makes the daemon read the counts."""
        return self.wait_status(lambda now: now["gpus"] and (now["gpus"][0]["health"] or {}).items() >= counts.items())

    def resume_and_run(self):
        self.gpuvalet("resume", "0")
        self.gpuvalet("run", "true", user="tenant2")
        self.assertFalse(self.wait_state(0, "ready")["health"]["drained"])

    def test_errors_drain_the_gpu_once(self):
        self.spoil()
        self.wait_health(uncorrectable=0, deferred=0, correctable=0, retired_pages=0)

        # The driver's interrupt, while a job runs. Nobody asks for the status.
        job = self.hold(user="tenant1")
        self.error("corrected", 1)
        self.error("deferred", 2)
        job.expect(f"GPU 0 is {ONE_ERROR}, so check your results")
        self.wait_health(deferred=1, correctable=1, retired_pages=8, drained=True)
        self.assertEqual(job.finish(), 0)
        serial = self.wait_state(0, "offline")["serial"]
        self.assertEqual(serial, (harness.DRIVER / PCI / "unique_id").read_text().strip())
        self.assertIn(ONE_ERROR, self.gpuvalet("run", "true", user="tenant2", status=69).stderr)
        self.assertIn("GPU 0 was drained: 1 new", self.gpuvalet("history", user="tenant1").stdout)
        doctor = json.loads(self.gpuvalet("doctor", "--json", status=None).stdout)
        self.assertIn(("health", "problem"), [(each["check"], each["severity"]) for each in doctor["gpus"][0]["findings"]])
        self.resume_and_run()

        # What was accepted outlasts a reset, which keeps the counts, and a new driver, which keeps only the pages.
        self.reset_gpu(PCI)
        self.gpuvalet("run", "true", user="tenant2")
        self.wait_health(deferred=1, failure=None, drained=False)
        self.wait_state(0, "ready")
        self.systemctl("stop", "gpuvalet*")
        self.reload_driver()
        self.start_daemon()
        self.wait_health(deferred=0, retired_pages=8, drained=False)
        self.wait_state(0, "ready")

        # An error while no daemon runs, which brings the driver's count to what it was before.
        self.systemctl("stop", "gpuvalet*")
        self.error("deferred", 3)
        self.spawn(["dmesg", "--follow"]).expect("(?s)(Saved 8 pages to EEPROM.*){2}")
        self.start_daemon()
        self.assertEqual(self.wait_state(0, "offline")["reason"], ONE_ERROR)
        self.resume_and_run()

        self.reconfigure("[Daemon]\nMaxRetiredPages=10\n")
        self.assertRegex(self.wait_state(0, "offline")["reason"], "retired pages, more than MaxRetiredPages=10")
        self.reconfigure(None)
        self.resume_and_run()

        # An error that raises no interrupt. Linux 6.12 finds it only when the daemon asks, as the lease ends.
        job = self.hold(user="tenant3")
        self.log.fault(PCI, "error_unannounced")
        self.error("deferred", 4)
        job.finish()
        if self.kernel == "6.12":  # the newest driver polls, and its file has only what the last poll found
            self.wait_journal(f"to tenant3, .*{ONE_ERROR}.*has just ended")
        self.wait_health(deferred=2, drained=True)
