"""The policy under random events; tests/unit/policy has the model."""

import re

from tests.support import paths, testkit

MODEL = paths.built("policy-model")


class Model(testkit.TestCase):
    def test_random_events_break_no_promise(self):
        summary = self.execute([MODEL, 1, 1500000], timeout=600).stdout
        events, *happenings = map(int, re.findall(r"\d+", summary))
        self.assertEqual(events, 1500000)
        self.assertTrue(all(count > 1000 for count in happenings), summary)

    def test_it_catches_a_step_taken_out_of_the_hand_over(self):
        for step, promise in (("clean", "a ready GPU is clean"), ("holder-check", "last tenant holds it|no dirty"),
                              ("restore", "the previous power level comes back"),
                              ("slice-clean", "a clean comes between slices"),
                              ("wait-for-stop", "nobody runs during a clean")):
            with self.subTest(step):
                self.assertRegex(self.execute([MODEL, 1, 100000, step], status=1).stdout, promise)
