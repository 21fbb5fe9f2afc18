"""AMD's own ROCr and HIP, and Debian's rocminfo, unchanged: they see exactly the GPUs that their user has leased."""

import json
import pathlib
import re

from tests.guest import harness
from tests.guest.programs import rocm_client
from tests.support import testkit

CLIENT = ["python3", "-S", pathlib.Path(rocm_client.__file__)]
ROCMINFO = ["env", f"LD_LIBRARY_PATH={rocm_client.LIBRARIES}", "/mnt/rocm/bin/rocminfo"]
STALE_MASKS = {"ROCR_VISIBLE_DEVICES": "7", "HIP_VISIBLE_DEVICES": "5,6", "CUDA_VISIBLE_DEVICES": "-1",
               "GPU_DEVICE_ORDINAL": "9"}


class RocmTest(harness.GuestTest):
    volumes = ("rocm",)

    def seen_by(self, runtime, *prefix, user="tenant1", env=None):
        return json.loads(self.execute([*prefix, *CLIENT, runtime], user=user, env=env).stdout)

    def assert_worked_on(self, *addresses):
        """The bytes went there and back on those GPUs' SDMA engines, a compute queue ran, and nothing else did."""
        work = self.log.events("work", uid=harness.UIDS["tenant1"])
        moved = {event.pci: sum(other.bytes for other in work if other.pci == event.pci) for event in work}
        self.assertEqual(moved, dict.fromkeys(addresses, 2 * rocm_client.SIZE))
        self.assertEqual({event.pci for event in work if event.engine == "aql"}, set(addresses))


class Leased(RocmTest):
    machines = ("mi300x", "workstation")

    def test_a_job_sees_its_gpu_alone_and_uses_it(self):
        run, leased = ("gpuvalet", "run", "-g", "1", "--"), self.unit(1)["pci"]
        self.assertEqual(self.seen_by("hsa", *run, env=STALE_MASKS), [leased])
        self.assert_worked_on(leased)
        self.assertEqual(self.seen_by("hip", *run, env=STALE_MASKS), [leased])
        report = self.execute([*run, *ROCMINFO], user="tenant1", env=STALE_MASKS).stdout
        self.assertEqual(re.findall(r"^  Name: +(gfx\w+)", report, re.M),
                         ["gfx942" if self.machine == "mi300x" else "gfx1100"])

    @testkit.slow
    def test_a_hip_program_copies_fills_and_adds_vectors(self):
        leased = self.unit(1)["pci"]
        # HIP first compiles its own kernels, which is slow on a busy host.
        output = self.gpuvalet("run", "-g", "1", "--", "/mnt/rocm/bin/vector-add", user="tenant1", timeout=240).stdout
        self.assertEqual(json.loads(output), [leased])
        work = self.log.events("work", uid=harness.UIDS["tenant1"])
        self.assertEqual({event.pci for event in work}, {leased})
        self.assertIn(196 * 256, [event.get("items") for event in work])
        # The library describes the same kernel's scratch memory to the GPU just as ROCr does.
        self.execute(["pipeline-client", "1", "hip-kernel"], user="tenant1")
        theirs, ours = ({key: event[key] for key in ("waves", "wave_bytes", "lane_bytes", "xcc_bytes", "descriptor")}
                        for event in self.log.events("scratch"))
        self.assertEqual(ours, theirs)

    def test_a_reservation_needs_no_wrapper(self):
        self.gpuvalet("reserve", "-g", "1", user="tenant1")
        self.addCleanup(self.gpuvalet, "release", user="tenant1")
        leased = self.unit(1)["pci"]
        # An open GPU is visible too, and the printed mask leaves it out.
        masked = ("sh", "-c", 'eval "$(gpuvalet env)" && exec "$@"', "sh") if self.machine == "workstation" else ()
        self.assertEqual(self.seen_by("hsa", *masked), [leased])
        self.assert_worked_on(leased)
        self.assertEqual(self.seen_by("hip", *masked), [leased])


class AllManaged(RocmTest):
    def test_a_job_with_two_gpus_uses_both(self):
        both = [unit["pci"] for unit in self.status()["gpus"]]
        self.assertCountEqual(self.seen_by("hsa", "gpuvalet", "run", "-n", "2", "--"), both)
        self.assert_worked_on(*both)

    def test_without_a_lease_there_is_no_gpu_and_no_crash(self):
        job = self.hold("-g", "1", user="tenant1")
        self.assertEqual(self.seen_by("hsa", user="tenant2"), [])
        self.assertEqual(self.seen_by("hip", user="tenant2"), [])
        report = self.execute(ROCMINFO, user="tenant2", status=None)
        self.assertGreaterEqual(report.returncode, 0)
        self.assertNotIn("gfx", report.stdout)
        self.assertFalse(self.log.events("open", uid=harness.UIDS["tenant2"]))
        self.assertEqual(job.finish(), 0)


class WithDisplay(RocmTest):
    machines = ("workstation",)

    def test_without_a_lease_only_the_open_gpu_shows(self):
        self.assertEqual(self.seen_by("hsa"), [self.unit(0)["pci"]])
