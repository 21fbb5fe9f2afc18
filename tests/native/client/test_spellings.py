"""What people type from habit either works or is told what to type."""

import time

from tests.native import harness


class Spellings(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def test_gpus_with_a_number_says_that_it_is_no_count(self):
        done = self.gpuvalet("run", "--gpus", "1", "printenv", "GPUVALET_GPUS")
        self.assertEqual((done.stdout, done.stderr), ("1\n", "gpuvalet: --gpus 1 takes GPU number 1; -n 1 gives any 1 GPU\n"))
        self.assertIn("-n 2 gives any 2 GPUs", self.gpuvalet("run", "--gpus=2", "true", status=64).stderr)
        for plain in (["-g", "1"], ["--gpus", "0"], ["--gpus", "0,1"]):
            self.assertNotIn("-n", self.gpuvalet("run", *plain, "true").stderr)

    def test_a_length_needs_no_option_and_a_second_reservation_is_pointed_out(self):
        self.assertEqual(self.gpuvalet("reserve", "4h").stderr, "")
        self.assertAlmostEqual(self.unit(0)["leases"][0]["expires_at"] / 1000, time.time() + 4 * 3600, delta=600)
        second = self.gpuvalet("reserve", "2", "hours")
        self.assertIn("already hold a reservation of GPU 0", second.stderr)
        self.assertIn("(2h left)", second.stdout)
        self.assertIn("(3h30m left)", self.gpuvalet("extend", "-g", "1", "1h", "30m").stdout)
        self.assertRegex(self.gpuvalet("release", "--all").stdout, r"Released GPU 0 .*\nReleased GPU 1 ")

    def test_what_could_mean_two_things_is_refused(self):
        for line, advice in (("reserve 2", "-g 2 for that GPU, -n 2"), ("reserve 14:00", "--at 14:00 or --until 14:00"),
                             ("reserve --for 1h 30m", "1h30m"), ("reserve --note two words", "quote"),
                             ("reserve --stable-power max", "min_mclk or peak"), ("run -n 0,1 true", "-g 0,1"), ("run --gpus all true", "-n 4"),
                             ("release --all 0", "leave it out"), ("release 7", "--lease 7")):
            self.assertIn(advice, self.gpuvalet(*line.split(), status=64).stderr)

    def test_an_optional_value_may_follow_a_space(self):
        self.assertEqual(self.gpuvalet("run", "--align-2m", "0", "printenv", "GPUVALET_ALIGN_THRESHOLD").stdout, "0\n")
        self.gpuvalet("run", "--for", "2", "hours", "--min-vram", "16", "GB", "true")
        spaced, joined = (self.gpuvalet("run", *words, "--", "true", status=None)
                          for words in (["--stable-power", "peak"], ["--stable-power=peak"]))
        self.assertEqual((spaced.returncode, spaced.stderr), (joined.returncode, joined.stderr))

    def test_env_undoes_itself_but_leaves_a_jobs_mask(self):
        self.gpuvalet("reserve", "-g", "1")
        show = 'eval "$(gpuvalet env)"; echo "[$ROCR_VISIBLE_DEVICES]"'
        self.assertEqual(self.execute(f"{show}; gpuvalet release >&2; {show}").stdout, "[1]\n[]\n")
        self.assertEqual(self.gpuvalet("run", "-g", "1", "sh", "-c", show).stdout, "[1]\n")
        self.gpuvalet("env", status=69)
