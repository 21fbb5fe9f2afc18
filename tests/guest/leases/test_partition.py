"""Splitting a GPU, and leasing its partitions side by side."""

import os

from tests.guest import harness
from tests.support import testkit
from tests.support.guest.tenants import GPU1, TenantTest


class Switch(TenantTest):
    def ids(self):
        return [unit["id"] for unit in self.status()["gpus"] if unit["state"] == "ready"]

    def test_new_partitions_are_fenced_and_clean_before_any_grant(self):
        self.gpuvalet("partition", "1", "DPX", user="tenant1", status=os.EX_NOPERM)
        self.assertIn("DPX", self.gpuvalet("partition", "1", user="tenant1").stdout)
        self.gpuvalet("isolation", "1", "on")
        self.gpuvalet("partition", "1", "DPX")
        self.assertEqual(self.ids(), ["0", "1.0", "1.1"])
        switched = self.log.wait("partition")
        self.assertEqual({event.partition for event in self.log.events("clean", after=switched, cleaned=1)}, {0, 1})
        self.assertEqual([unit["isolation"] for unit in self.status()["gpus"]], ["off", "on", "on"])
        self.gpuvalet("isolation", "1", "auto")

        self.nodes = {unit["id"]: harness.render_node(unit) for unit in self.status()["gpus"]}
        self.assertFalse(self.can_open(self.nodes["1.1"], "tenant1"))
        first = self.job_holding("1.0", "kfd")
        self.assertIn("has another user beside it", self.refused("-g", "1.1", "--wait", "0", status=os.EX_TEMPFAIL))
        self.reconfigure(harness.USERS_SIDE_BY_SIDE)
        second = self.job_holding("1.1", user="tenant2", run=["--stable-power"])
        self.assertIn("its other partitions too", second.output)
        since = self.log.mark()
        second.finish()
        self.wait_state("1.1", "ready")
        self.assertEqual({event.partition for event in self.log.events("clean", after=since)}, {1})

        self.assertIn("1.0 is leased to tenant1", self.gpuvalet("partition", "1", "SPX", status=os.EX_TEMPFAIL).stderr)
        patient = self.spawn(["gpuvalet", "partition", "1", "SPX", "--wait", "forever"])
        self.wait_reason("1.1", "to be repartitioned")
        self.assertEqual((first.finish(), patient.finish()), (0, 0))
        self.assertEqual(self.ids(), ["0", "1"])

    def test_a_switch_waits_out_the_halt_that_follows_a_clean(self):
        self.addCleanup(self.gpuvalet, "partition", "1", "SPX")
        self.addCleanup(self.gpuvalet, "isolation", "1", "auto")
        self.gpuvalet("isolation", "1", "on")
        job = self.job_holding(1, "kfd")
        switch = self.spawn(["gpuvalet", "partition", "1", "DPX", "--wait", "forever"])
        self.wait_status(lambda status: "repartitioned" in str(status["gpus"][1]))
        since = self.log.mark()
        self.assertEqual((job.finish(), switch.finish()), (0, 0))
        switching = self.log.events("write_begin", file="current_compute_partition")[-1]
        cleaned = [event for event in self.log.events("write_end", after=since, file="run_cleaner_shader")
                   if event.seq < switching.seq][-1]
        self.assertGreater(switching.ms - cleaned.ms, 250, "amdgpu_amdkfd_start_sched was still to come")

    def test_a_blocked_switch_names_the_process_on_another_gpu(self):
        job = self.job_holding(0, "kfd")
        refusal = self.gpuvalet("partition", "1", "CPX", status=os.EX_TEMPFAIL).stderr
        self.assertIn(f"gpu-holder (pid {job.pid}, tenant1)", refusal)
        self.assertEqual(self.ids(), ["1"])

    @testkit.slow
    def test_the_configuration_applies_at_boot(self):
        self.stop_daemon()
        self.addCleanup(self.reconfigure, None)
        harness.CONFIG.write_text(f"[GPU {GPU1}]\nPartition=DPX\n")
        self.start_daemon()
        self.assertEqual(self.ids(), ["0", "1.0", "1.1"])
        self.gpuvalet("partition", "1", "SPX")
        self.restart()
        self.assertEqual(self.ids(), ["0", "1"])


@testkit.slow
class EightInCpx(TenantTest):
    machines = ("mi300x-8",)

    def test_64_partitions_are_leased_and_cleaned_one_by_one(self):
        self.assertEqual([unit["id"] for unit in self.units], [f"{gpu}.{part}" for gpu in range(8) for part in range(8)])
        self.assertEqual(sorted(unit["render_minor"] for unit in self.units), list(range(128, 192)))
        self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"]), timeout=900)
        self.nodes = dict(zip((unit["id"] for unit in self.units), self.nodes))
        self.reconfigure(harness.USERS_SIDE_BY_SIDE)
        neighbour = self.job_holding("4.2", "kfd", user="tenant2")
        job = self.job_holding("4.3", "kfd")
        self.assertEqual([(event.pci, event.partition) for event in self.log.events("open", uid=1001)],
                         [("0000:85:00.0", 3)])
        since = self.log.mark()
        job.finish()
        self.wait_state("4.3", "ready")
        self.assertEqual([(event.pci, event.partition) for event in self.log.events("clean", after=since)],
                         [("0000:85:00.0", 3)])
        self.assertEqual(self.gpuvalet("run", "-n", "8", "--", "printenv", "GPUVALET_GPUS", user="tenant3").stdout,
                         ",".join(f"0.{part}" for part in range(8)) + "\n")
        self.assertEqual(neighbour.finish(), 0)
