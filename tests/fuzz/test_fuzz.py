"""Each fuzz target: on its seeds, briefly on mutations of them, and then with each allocation failing in turn."""

import re
import unittest

from tests.fuzz import fuzzing
from tests.support import testkit

# A command exits when memory runs out, and the last two allocate nothing of their own.
WITHOUT_ALLOCATIONS = ("history", "slurm_configuration", "container_configuration", "kubelet_calls",
                       "kubelet_documents", "engine_command", "domain_xml", "subordinate_uids")


def reach_of_seeds(name):
    """Mutations differ between runs even with -seed, so the lines that they reach are not counted."""
    def case(self):
        with fuzzing.prepared(name) as directory:
            status, said = fuzzing.run_seeds(name, directory)
            self.assertEqual(status, 0, said[-8000:])
            reached, lines = fuzzing.reach(name, directory)
        self.assertGreater(100 * reached, fuzzing.TARGETS[name].percent * lines,
                           f"The seeds reached {reached} of {lines} lines. Add some in tests/fuzz/seeds.py")
    return case


def brief_run(name):
    def case(self):
        runs = fuzzing.TARGETS[name].runs
        with fuzzing.prepared(name) as directory:
            (directory / "corpus").mkdir()
            status, said = fuzzing.fuzz(name, directory, directory / "corpus", "-seed=1", f"-runs={runs}")
        self.assertEqual(status, 0, said[-8000:])
    return case


def failing_allocations(name):
    def case(self):
        with fuzzing.prepared(name) as directory:
            # libFuzzer times an input's runs together, and there is one for each allocation.
            status, said = fuzzing.run_seeds(name, directory, "-timeout=600", GPUVALET_FUZZ_ALLOCATIONS="each")
        self.assertEqual(status, 0, said[-8000:])
        self.assertGreater(sum(map(int, re.findall(r"^allocations failed: (\d+)", said, re.M))), 0)
    return case


class Seeds(unittest.TestCase):
    pass


class Parsers(unittest.TestCase):
    pass


@testkit.slow
class OutOfMemory(unittest.TestCase):
    pass


for target_name in fuzzing.TARGETS:
    setattr(Seeds, f"test_{target_name}", reach_of_seeds(target_name))
    setattr(Parsers, f"test_{target_name}", brief_run(target_name))
    if target_name not in WITHOUT_ALLOCATIONS:
        setattr(OutOfMemory, f"test_{target_name}", failing_allocations(target_name))
