"""What a runtime needs of a brokered lease: scratch memory, queues that wait for each other, times and facts."""

import re

from tests.guest import harness
from tests.guest.worker.test_broker import TENANT, Brokered

SANDBOX = ["unshare", "--map-current-user", "--keep-caps", "--mount", "--net", "sh", "-ec",
           'mount -t tmpfs none /dev; mount -t tmpfs none /sys; exec "$@"', "sh"]
FACTS = {"gfx942": "48 CUs, 8 XCCs, waves of 64, 65536 of LDS, 100000000 Hz",
         "gfx1100": "16 CUs, 1 XCCs, waves of 32, 65536 of LDS, 100000000 Hz"}


class PipelineTest(Brokered):
    def pipeline(self, gpus, *scenarios, user="tenant1"):
        return self.spawn(["pipeline-client", gpus, *scenarios], user=user)

    def output_of(self, gpus, *scenarios):
        client = self.pipeline(gpus, *scenarios)
        self.passes(client)
        return client.output


class Runtime(PipelineTest):
    machines = harness.BOTH_CHIPS_ON_BOTH_KERNELS

    def test_a_runtime_has_what_it_needs(self):
        # One case, because the workstation is reset after each.
        self.addCleanup(self.execute, "rm -f /home/tenant1/digits*")
        target = self.unit(1)["target"]
        output = self.output_of("1", "facts", "scratch-is-zeroed-and-counted", "scratch", "symbols",
                                "own-packet-with-scratch", "chain", "freed-queue", "timing", "write-example",
                                "unoptimised", "scratch", "waiting-is-no-hang")
        self.assertIn(FACTS[target], output)
        self.assertCountEqual(re.findall(r"^kernel (.*)", output, re.M),
                              ["top_k", "call", "swap_marks", "increment", "hold"])
        self.assertCountEqual(re.findall(r"^global (.*)", output, re.M), ["factor", "table"])

        self.execute(["gpuvalet-digits-train-example", "digits.weights"], user="tenant1")
        output = self.execute([*SANDBOX, "gpuvalet-digits-example", "digits.weights", target], user="tenant1").stdout
        self.assertRegex(output, r"first layer +[1-9]\d* ns a batch")
        self.assertRegex(output, r"2[345]\d of 256 digits read right; 256 answers agree with the CPU")
        for name in "open", "kfd_open":
            self.assertEqual(self.log.events(name, uid=TENANT), [])
        self.assertEqual([event for name in ("vm_fault", "bad_packet", "bad_shader") for event in self.log.events(name)],
                         [])


class Hosts(PipelineTest):
    def test_a_queue_waits_for_one_on_another_gpu(self):
        self.output_of("0,1", "chain")

    def test_the_quota_bounds_scratch_and_a_wait_outlasts_a_time_slice(self):
        self.reconfigure("[Daemon]\nMaxBrokeredVRAM=256M\nTimeSlicing=liquid\nSliceLength=300ms\nSliceGrace=60s\n")
        first = self.pipeline("1", "shared", "chain", "scratch-over-quota")
        first.expect("^holding")
        start = self.log.mark()
        self.passes(self.pipeline("1", "shared", "scratch", user="tenant2"))
        self.assertTrue(self.log.events("waves_saved", after=start))
        first.send_line("")
        self.passes(first)
