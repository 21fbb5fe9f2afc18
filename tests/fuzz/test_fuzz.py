"""Each fuzz target, briefly and from a fixed seed, and then with each allocation failing in turn."""

import re
import unittest

from tests.fuzz import fuzzing
from tests.support import testkit

# A command exits when memory runs out, and the last two allocate nothing of their own.
WITHOUT_ALLOCATIONS = ("history", "slurm_configuration", "container_configuration", "kubelet_calls",
                       "kubelet_documents", "engine_command", "domain_xml", "subordinate_uids")


def brief_run(name):
    def case(self):
        target = fuzzing.TARGETS[name]
        with fuzzing.prepared(name) as directory:
            (directory / "corpus").mkdir()
            status, said = fuzzing.fuzz(name, directory, directory / "corpus", "-seed=1", f"-runs={target.runs}")
            self.assertEqual(status, 0, said[-8000:])
            reached, lines = fuzzing.reach(name, directory)
        self.assertGreater(100 * reached, target.percent * lines, f"It reached {reached} of {lines} lines")
    return case


def failing_allocations(name):
    def case(self):
        with fuzzing.prepared(name) as directory:
            inputs = sorted((directory / "seeds").iterdir())
            # libFuzzer times an input's runs together, and there is one for each allocation.
            status, said = fuzzing.run(name, directory, "-timeout=600", *inputs, GPUVALET_FUZZ_ALLOCATIONS="each")
        self.assertEqual(status, 0, said[-8000:])
        self.assertGreater(sum(map(int, re.findall(r"^allocations failed: (\d+)", said, re.M))), 0)
    return case


class Parsers(unittest.TestCase):
    pass


@testkit.slow
class OutOfMemory(unittest.TestCase):
    pass


for target_name in fuzzing.TARGETS:
    setattr(Parsers, f"test_{target_name}", brief_run(target_name))
    if target_name not in WITHOUT_ALLOCATIONS:
        setattr(OutOfMemory, f"test_{target_name}", failing_allocations(target_name))
