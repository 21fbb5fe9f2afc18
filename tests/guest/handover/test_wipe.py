"""The wipe of VRAM and GDS, judged by the emulated memory itself, with its canary and the receipt."""

import contextlib
import json
import mmap
import os
import pathlib
import select
import signal
import socket
import struct

from tests.guest import harness
from tests.guest.handover.test_reset import RadeonTest
from tests.guest.programs.leftovers import MARK
from tests.support import testkit
from tests.support.guest.crashes import job_cgroups
from tests.support.guest.tenants import GPU1, TenantTest, kfd_gpu_id

MIB = 1 << 20
LEAKY_KERNELS = ("6.1", "6.12.88")


def own_cgroup():
    return "/sys/fs/cgroup" + pathlib.Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")


class WipeTest(TenantTest):
    def setUp(self):
        super().setUp()
        self.gpu = next(unit for unit in self.units if unit["pci"] == GPU1)
        self.radeon = "mi300x" not in self.machine

    def use(self, user, *steps, unit=None, **options):
        unit = unit or self.gpu
        return self.gpuvalet("run", "-g", unit["id"], "--", "gpu-holder", harness.render_node(unit), *steps, user=user,
                             **options).stdout

    def receipt(self, user, status=0, unit=None):
        done = self.gpuvalet("run", "-g", (unit or self.gpu)["id"], "--", "gpuvalet", "receipt", "--json", user=user,
                             status=status)
        self.assertNotIn("tenant", done.stdout)
        [gpu] = json.loads(done.stdout)["gpus"]
        self.assertEqual(sum(gpu[f"vram_{part}_bytes"] for part in ("wiped", "reserved", "unwiped")), gpu["vram_bytes"])
        return gpu

    def marks(self):
        return self.log.find(GPU1, MARK)


class Wipe(WipeTest):
    machines = (*harness.BOTH_CHIPS_ON_BOTH_KERNELS, "workstation@6.1", "mi300x@6.12.88")

    def test_another_tenant_finds_all_of_it_wiped_and_the_same_one_waits_for_no_wipe(self):
        size = 200 if self.radeon else self.gpu["vram_bytes"] // MIB - 64  # what the BAR shows
        self.use("tenant1", f"vram={size}", "mark", "crowd-out", *["gds"] * self.radeon)
        again = self.receipt("tenant1")
        pages, gds = self.marks()
        self.assertEqual((pages > 150, gds, again["vram_own"]), (True, 1024 * self.radeon, True))
        self.assertTrue(self.wait_state(self.gpu["id"], "ready")["vram_dirty"])

        receipt = self.receipt("tenant2")
        self.assertEqual(self.marks(), (0, 0))
        self.assertEqual((receipt["vram_unwiped_bytes"], receipt["gds_wiped_bytes"]), (0, 4096 * self.radeon))
        in_use_when_idle = int((harness.DRIVER / GPU1 / "mem_info_vram_used").read_text())
        self.assertAlmostEqual(receipt["vram_reserved_bytes"], in_use_when_idle, delta=MIB // 4)
        self.assertEqual((receipt["kernel"], receipt["serial"]),
                         (os.uname().release, (harness.DRIVER / GPU1 / "unique_id").read_text().strip()))
        self.assertTrue(receipt["left_at"] <= receipt["cleaned_at"] <= receipt["wiped_at"], receipt)


class Leak(WipeTest):
    machines = ("workstation@6.1", "mi300x@6.12.88")

    def test_a_tenant_reads_the_last_one_s_vram_only_without_the_wipe(self):
        reading = ("vram=200" if self.radeon else f"kfd-vram={kfd_gpu_id(self.gpu)}", "count")
        found = []
        for config in "[Daemon]\nClean=off\n", None:
            self.reconfigure(config)
            self.use("tenant1", "vram=200", "mark", "crowd-out")
            found.append(int(self.use("tenant2", *reading).split()[1]))
        self.assertEqual((found[0] > 0, found[1]), (True, 0), found)


class Stranded(WipeTest):
    machines = ("mi300x", "workstation@6.1")

    def test_a_buffer_that_outlives_its_lease_is_counted_and_bars_others_unless_the_kernel_clears(self):
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        before = job_cgroups()
        a_cgroup_has_gone = self.watch(own_cgroup(), harness.IN_DELETE)
        with ours, theirs:
            self.use("tenant1", "vram=20", "mark", f"give-vram={theirs.fileno()}", pass_fds=[theirs.fileno()])
            if self.kernel in LEAKY_KERNELS:
                self.assertIn("a process keeps a buffer there", self.refused("-g", self.gpu["id"], "--wait", "0"))
                self.assertEqual(self.unit(self.gpu["id"])["state"], "quarantined")
                while job_cgroups() - before:  # the one that was made during the wipe goes just after the refusal
                    a_cgroup_has_gone()
            else:
                receipt = self.receipt("tenant2", status=1)
                self.assertAlmostEqual(receipt["vram_stranded_bytes"], 20 * MIB, delta=MIB // 4)
                self.assertIn("outlived its lease", receipt["shortfall"])
            self.assertEqual(self.marks()[0], 20)
        self.gpuvalet("clean", self.gpu["id"])
        self.assertEqual(self.marks()[0], 0)


class Exempt(WipeTest):
    def test_what_root_leaves_is_wiped_even_between_one_tenant_s_jobs(self):
        self.use("tenant1")
        self.execute(["gpu-holder", harness.render_node(self.gpu), "vram=200", "mark", "crowd-out"])
        self.assertGreater(self.marks()[0], 0)
        self.assertEqual((self.receipt("tenant1")["vram_own"], self.marks()[0]), (False, 0))


class MemoryMode(WipeTest):
    def test_outside_nps1_the_wipe_and_its_canary_go_through_the_card_node(self):
        """The emulated GPU has one mode, so only the file says otherwise."""
        mode = harness.DRIVER / GPU1 / "current_memory_partition"
        self.execute(f"echo NPS4 >/run/mode && mount --bind /run/mode {mode}")
        self.addCleanup(self.execute, f"umount {mode}")
        report = json.loads(self.gpuvalet("selftest", "--json", "-g", "1").stdout)
        self.assertEqual((report["steps"][-1]["result"], report["wipe"]["unwiped_bytes"]), ("passed", 0), report)
        self.assertTrue([event for event in self.log.events("open", pci=GPU1) if event.node.startswith("card")])


class CutShort(WipeTest):
    def test_a_request_that_ends_in_line_leaves_no_cgroup_from_an_unfinished_wipe(self):
        self.spoil()
        self.use("tenant1")
        self.wait_state(self.gpu["id"], "ready")
        mode = harness.DRIVER / GPU1 / "current_memory_partition"  # which a wipe reads first
        self.execute(f"mkfifo /run/stall && mount --bind /run/stall {mode}")
        self.addCleanup(self.execute, f"umount -l {mode}; rm /run/stall")
        ours = own_cgroup()
        cgroup_is_made = self.watch(ours, harness.IN_CREATE)
        job = self.spawn(["gpuvalet", "run", "-g", self.gpu["id"], "--", "true"], user="tenant2")
        cgroup_is_made()
        [lease] = self.unit(self.gpu["id"])["leases"]
        cgroup = pathlib.Path(ours, f"gpuvalet-job-{lease['id']}")
        with open(cgroup / "cgroup.events") as events:
            while "populated 1" not in events.read():
                self.assertTrue(select.select([], [], [events], harness.TIMEOUT)[2])
                events.seek(0)
        self.gpuvalet("drain", self.gpu["id"])
        for helper in pathlib.Path("/sys/fs/cgroup/gpuvalet.helpers/tasks/cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(helper), signal.SIGKILL)
        self.wait_status(lambda now: now["waiting"])

        cgroup_has_gone = self.watch(ours, harness.IN_DELETE)
        job.terminate()
        cgroup_has_gone()
        self.assertFalse(cgroup.exists())


class Partitions(WipeTest):
    machines = ("mi300x", "mi300x@6.12.88")

    @testkit.slow
    def test_a_running_neighbour_keeps_its_memory_and_the_pool_is_wiped_once_it_has_gone(self):
        self.spoil()
        self.reconfigure(harness.USERS_SIDE_BY_SIDE)
        self.gpuvalet("partition", "1", "DPX")
        first, second = self.unit("1.0"), self.unit("1.1")
        self.use("tenant1", "vram=200", "mark", "crowd-out", unit=first)
        neighbour = self.spawn(["gpuvalet", "run", "-g", "1.1", "--", "gpu-holder", harness.render_node(second),
                                "vram=2900", "mark", "pause", "count"], user="tenant3")
        neighbour.expect("paused")
        self.assertEqual(self.marks()[0], 2900, "only the neighbour's own")
        if self.kernel in LEAKY_KERNELS:
            self.assertIn("shares its VRAM", self.refused("-g", "1.0", "--wait", "0", status=os.EX_TEMPFAIL))
        else:
            receipt = self.receipt("tenant2", status=1, unit=first)
            self.assertTrue(0.9 * first["vram_bytes"] < receipt["vram_wiped_bytes"] < first["vram_bytes"], receipt)
            self.assertIn("others were using the GPU", receipt["shortfall"])
            self.assertEqual(self.receipt("tenant2", status=1, unit=first)["wiped_at"], receipt["wiped_at"])
        neighbour.send_line()
        neighbour.expect("found 2900")
        neighbour.finish()
        self.wait_state("1.1", "ready")
        self.assertEqual((self.receipt("tenant2", unit=first)["vram_unwiped_bytes"], self.marks()[0]), (0, 0))


class Canary(WipeTest):
    machines = ("mi300x", "rdna3-new")

    def test_it_catches_a_wipe_that_leaves_vram_or_gds(self):
        faults, left = (["gds_noop"], "0 places of VRAM and 1024 words") if self.radeon else (
            ["fill_noop", "wipe_noop"], r"3\d places of VRAM and 0 words")
        for fault in faults:
            self.log.fault(GPU1, fault)
        self.reconfigure(f"[GPU {GPU1}]\nVerify=always\n")
        unit = self.wait_state(self.gpu["id"], "quarantined")
        self.assertRegex(unit["reason"], f"canary survived the wipe, in {left}")
        self.clear_faults()
        self.gpuvalet("clean", self.gpu["id"])
        self.assertEqual(self.unit(self.gpu["id"])["verification"], "verified")


class AfterTheDaemonWasDown(WipeTest):
    def canaries(self):
        return sum(entry["MESSAGE"].startswith("the cleaning of GPU 1 is verified") for entry in self.journal())

    @testkit.slow
    def test_a_reset_or_another_driver_s_use_is_followed_by_a_canary_and_a_wipe(self):
        before = self.canaries()
        self.systemctl("stop", *harness.UNITS)
        self.reset_gpu(GPU1)
        self.start_daemon()
        self.settled()
        self.assertEqual(self.canaries(), before + 1)

        self.systemctl("stop", *harness.UNITS)
        self.unload_driver()
        device = pathlib.Path("/sys/bus/pci/devices", GPU1)
        (device / "enable").write_text("1")
        with open(device / "resource0", "r+b") as bar, mmap.mmap(bar.fileno(), 0) as vram:  # as a virtual machine can
            for offset in range(256 * MIB, self.gpu["vram_bytes"], 64 * MIB):
                struct.pack_into("I", vram, offset, MARK)
        (device / "enable").write_text("0")
        self.load_driver()
        self.assertGreater(self.marks()[0], 50)
        self.start_daemon()
        self.settled()
        self.assertEqual((self.canaries(), self.marks()[0]), (before + 2, 0))


class Sleep(RadeonTest):
    machines = ("rdna3-new",)

    def test_a_canary_follows_a_resume_and_holds_the_gpu_awake(self):
        (harness.DRIVER / GPU1 / "power/autosuspend_delay_ms").write_text("1")
        job = self.hold("-g", self.gpu["id"], user="tenant1")
        self.wait_asleep()
        since = self.log.mark()
        job.finish()
        self.wait_journal(f"the cleaning of GPU {self.gpu['id']} is verified")
        kernels = [event for event in self.log.events("work", after=since, pci=GPU1) if "items" in event]
        sleeps = self.log.events("sleep", after=kernels[0], pci=GPU1)
        self.assertEqual([sleep for sleep in sleeps if sleep.seq < kernels[-1].seq], [])
