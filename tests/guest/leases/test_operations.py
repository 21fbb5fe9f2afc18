"""The journal and the metrics report a real clean."""

from tests.guest import harness

CLEAN = "e3705c9b4f2d48a1b96e7a0c5d18f304"


class Operations(harness.GuestTest):
    def cleans(self):
        lines = self.gpuvalet("metrics", user="tenant2").stdout.splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith("gpuvalet_cleans") and "firmware" in line)

    def test_the_journal_and_the_metrics_tell_of_the_last_tenant_s_clean(self):
        before = self.cleans()
        self.gpuvalet("run", "-g", "1", "--align-2m", "--", "grep", "-q", "libgpuvalet-align", "/proc/self/maps",
                      user="tenant1")
        self.wait_state(1, "ready")
        self.assertGreater(self.cleans(), before)
        answer = self.execute(f"journalctl --sync; journalctl -u gpuvalet -n 1 -o verbose MESSAGE_ID={CLEAN} "
                              "GPUVALET_GPU=1").stdout
        self.assertIn("GPUVALET_USER=tenant1", answer)
        self.assertIn("GPUVALET_RESULT=firmware", answer)
