"""The emulated GPUs forgive as little as hardware, under the real driver and with no code of gpuvalet's.

tests/unit/emulator/shader_test.c checks the instructions and the dispatcher.
"""

import collections
import errno

from tests.guest.driver.test_driver import ADDRESS, DriverTest
from tests.guest.programs import leftovers
from tests.support.guest.topology import nodes

SECRET = 0x5EC2E7
LEAKED, CLEAN = [SECRET] * 4, [0] * 4


class ShaderTest(DriverTest):
    def shader(self, case, *numbers, node=None):
        return [*leftovers.probe(case, node or self.node), *numbers]

    def numbers(self, *arguments, node=None):
        """Returns once KFD has let go of the process, of which the render node's close is the end."""
        before = self.log.mark()
        output = self.execute(self.shader(*arguments, node=node)).stdout
        self.log.wait("close", after=before, pid=self.log.wait("kfd_open", after=before).pid)
        return [int(word) for word in output.split()]

    def swap(self, secret, node=None):
        return self.numbers("leftovers", secret, node=node)

    def spin(self):
        probe = self.spawn(self.shader("spin", leftovers.compute_units(self.node)))
        probe.expect("spinning")
        return probe

    def obedient(self):
        probe = self.spawn(self.shader("obey"))
        self.assertEqual(probe.read_line(), "spinning")
        return probe

    def set_percentage(self, probe, percentage):
        probe.send_line(str(percentage))
        return int(probe.read_line().split()[1])

    def isolate(self):
        self.addCleanup(self.write, "enforce_isolation", "0")
        self.write("enforce_isolation", "1")


class Shaders(ShaderTest):
    machines = ("mi300x", "workstation")

    def test_kernels_compute_on_every_unit_of_the_topology(self):
        units = leftovers.compute_units(self.node)
        places = self.numbers("compute", 2 * units)
        if self.machine == "mi300x":
            engines = collections.Counter(unit >> 5 for unit in {place >> 8 for place in places})
            self.assertEqual([engines[xcc << 3 | engine] for xcc in range(8) for engine in range(4)], [2, 2, 1, 1] * 8)
        else:
            self.assertEqual(len({place >> 10 for place in places}), units // 2)
        self.assertEqual([event["items"] for event in self.log.events("work") if "items" in event],
                         [4096, 16, len(places)])

    def test_the_next_process_finds_what_was_left_even_after_a_reset(self):
        self.swap(SECRET)
        self.assertEqual(self.swap(SECRET), LEAKED)
        self.reset_gpu(ADDRESS)
        self.log.wait("reset", pci=ADDRESS, failed=0)
        self.assertEqual(self.swap(0), LEAKED)

    def test_a_spinning_kernel_yields_to_a_pause_and_ends_with_its_queue(self):
        probe = self.spin()
        self.assertEqual(probe.finish(), 0, probe.output)
        self.log.wait("waves_restored", after=self.log.wait("waves_saved", pid=probe.pid), pid=probe.pid)


class Instinct(ShaderTest):
    def test_bad_kernels_stop_with_their_cause(self):
        causes = [("bad_shader", {"why": "instruction"}), ("bad_shader", {"why": "trap"}), ("bad_packet", {}),
                  ("vm_fault", {"address": "0x7654000"}), ("vm_fault", {})]
        for index, (name, fields) in enumerate(causes):
            probe = self.spawn(self.shader("misbehave", index))
            event = self.log.wait(name, pid=probe.pid, **fields)
            self.assertEqual(probe.finish(), 0, probe.output)
        self.assertNotEqual(event.address, "0x7654000", "code ran from memory that is not executable")
        self.assertRegex(self.log.events("bad_shader")[0].encoding, "^0xffffffff,")

    def test_a_queue_that_will_not_be_preempted_is_reset_alone(self):
        culprit, bystander = self.obedient(), self.obedient()
        self.log.fault(ADDRESS, "hung_queue", self.log.wait("work", pid=culprit.pid).pasid)
        self.assertEqual(self.set_percentage(culprit, 0), errno.EACCES)
        self.assertEqual([event.pid for event in self.log.events("queue_reset")], [culprit.pid])
        self.assertEqual(self.set_percentage(bystander, 0), 0)
        self.assertFalse(self.log.events("reset"))

    def test_only_a_cleaner_that_works_cleans(self):
        self.swap(SECRET)
        self.log.fault(ADDRESS, "cleaner_noop")
        self.assertEqual(self.clean(), "noop")
        self.assertEqual(self.swap(SECRET), LEAKED)
        self.clear_faults()
        self.assertEqual(self.clean(), "-")
        self.assertEqual(self.swap(0), CLEAN)

    def test_isolation_cleans_between_processes_and_shares_the_time(self):
        self.isolate()
        self.swap(SECRET)
        self.assertEqual(self.swap(0), CLEAN)
        probe = self.spin()
        self.assertEqual(self.swap(SECRET), CLEAN)
        self.assertEqual(probe.finish(), 0, probe.output)
        self.assertEqual({event.cleaned for event in self.log.events("process_switch")}, {1})

    def test_without_isolation_the_cleaner_needs_paused_queues(self):
        probe = self.obedient()
        self.assertEqual(self.clean(), "waves")
        self.assertEqual(self.set_percentage(probe, 0), 0)
        self.assertEqual(self.clean(), "-")

    def test_partitions_have_their_own_state_and_a_switch_cleans_nothing(self):
        self.addCleanup(self.partition, "SPX")
        self.assertEqual(self.clean(), "-")
        self.swap(SECRET)
        self.partition("DPX")
        self.write("enforce_isolation", "0 0")  # the driver remembers what an earlier case's second partition had
        first, second = [node for node in nodes() if node["location_id"] >> 8 == 0x26]
        self.assertEqual(self.swap(SECRET, second), CLEAN)
        self.assertEqual(self.swap(SECRET, first), LEAKED)
        self.assertEqual(self.clean(), "-")
        self.assertEqual(self.swap(0, first), CLEAN)
        self.assertEqual(self.swap(0, second), LEAKED)


class OldFirmware(ShaderTest):
    machines = ("mi300x-oldfw",)

    def test_neither_the_cleaner_nor_isolation_cleans(self):
        self.isolate()
        self.swap(SECRET)
        self.write("run_cleaner_shader", "0")
        self.assertEqual(self.swap(0), LEAKED)
        self.assertFalse(self.log.events(cleaned=1))
