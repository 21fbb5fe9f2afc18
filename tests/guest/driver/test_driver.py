"""What gpuvalet is built on, asked of the real driver with no code of gpuvalet's. No daemon runs."""

import errno
import fcntl
import os
import pathlib
import struct

from tests.guest import harness
from tests.guest.programs import kfd_buffers
from tests.support import testkit
from tests.support.guest.topology import KFD, context_save_sizes, nodes

PCI = pathlib.Path("/sys/bus/pci")
DRI = pathlib.Path("/sys/kernel/debug/dri")
ADDRESS = "0000:26:00.0"  # GPU 1 on every machine
DEVICE = PCI / "devices" / ADDRESS

CONTEXT_IOCTL = 0xC0106442
ALLOCATE, FREE, QUERY_STATE2, SET_STABLE_PSTATE = 1, 2, 4, 6
NONE, STANDARD, PEAK = 0, 1, 4


def context_call(file, operation, context=0, flags=0):
    return struct.unpack("4I", fcntl.ioctl(file, CONTEXT_IOCTL, struct.pack("4I", operation, flags, context, 0)))[0]


class DriverTest(harness.GuestTest):
    daemon = False

    def setUp(self):
        super().setUp()
        self.node = next(node for node in nodes() if node["location_id"] == 0x2600)
        self.render = f"/dev/dri/renderD{self.node['drm_render_minor']}"

    def open(self, path):
        return self.enterContext(open(path, "r+b", buffering=0))

    def probe(self, case, *numbers):
        return ["driver-probe", case, self.render, self.node["gpu_id"], *numbers]

    def read(self, name):
        return (DEVICE / name).read_text().strip()

    def write(self, name, text):
        (DEVICE / name).write_text(text)

    def partition(self, mode):
        harness.write_once_free(DEVICE / "current_compute_partition", mode)

    def assert_errno(self, expected, function, *arguments):
        with self.assertRaises(OSError) as caught:
            function(*arguments)
        self.assertEqual(errno.errorcode[caught.exception.errno], errno.errorcode[expected])

    def clean(self):
        self.write("run_cleaner_shader", "0")
        return self.log.events("clean", pci=ADDRESS)[-1].why


class Handles(DriverTest):
    machines = ("mi300x", "mi300x@newest", "workstation")

    def test_a_process_that_frees_a_buffer_and_its_import_exports_another_s_buffer_for_its_own(self):
        """Once a kernel fails this, docs/dev/kernel-notes.md can name it as the one to get."""
        first, second = (kfd_buffers.Process(self, self.node["gpu_id"], self.render) for _ in range(2))
        second.ask("allocate", 4096)
        imported = first.free_one_of_two()
        own = first.ask("allocate", 4096)
        first.ask("free", imported)
        second.ask("allocate", 8192)
        self.assertEqual(first.ask("size", own), 8192)


class Kfd(DriverTest):
    machines = ("mi300x", "workstation")

    def test_a_descriptor_works_only_in_its_opener(self):
        self.execute(self.probe("wrong-process"))

    def test_queue_buffers_must_be_whole_mappings(self):
        self.execute(self.probe("queue-buffers"))

    def test_memory_exports_but_a_doorbell_is_sigbus(self):
        self.execute(self.probe("exports"))

    def test_public_vram_needs_a_large_bar(self):
        self.execute(self.probe("public-vram", errno.EINVAL if self.machine == "workstation" else 0))

    def test_sdma_copies_fills_and_writes(self):
        self.execute(self.probe("copies"))
        moved = sum(event.bytes for event in self.log.events("work", pci=ADDRESS))
        self.assertEqual(moved, 2 * (5 * 4096 + 3) + 8 + 3 + 4)

    def test_polls_pauses_and_event_ages(self):
        self.execute(self.probe("waits"))

    def test_an_unmapped_address_is_a_fault(self):
        self.execute(self.probe("fault"))
        self.assertEqual(len(self.log.events("vm_fault", pci=ADDRESS)), 1)

    @testkit.last  # see test_compute.LeakedContext
    def test_an_unknown_packet_hangs_its_queue_alone(self):
        self.execute(self.probe("unknown-packet"))
        self.assertTrue(self.log.events("bad_packet", header="0x00000077"))

    @testkit.last
    def test_a_barrier_completes_and_an_agent_dispatch_never_does(self):
        probe = self.spawn(self.probe("dispatch", *context_save_sizes(self.node)))
        probe.expect("paused")
        self.assertTrue(self.log.events("bad_packet", header="0x00000004"))
        self.assertEqual(probe.finish(), 0, probe.output)

    def test_a_reset_reaches_kfd_and_contexts(self):
        file = self.open(self.render)
        context = context_call(file, ALLOCATE)
        probe = self.spawn(self.probe("reset"))
        probe.expect("paused")
        self.assertEqual(context_call(file, QUERY_STATE2, context), 0)
        self.reset_gpu(ADDRESS)
        self.assertEqual(context_call(file, QUERY_STATE2, context) & 1, 1)
        self.assertEqual(probe.finish(), 0, probe.output)
        self.assertEqual(len(self.log.events("reset")), 2 if self.machine == "mi300x" else 1)


class Instinct(DriverTest):
    def test_a_device_filter_hides_topology_and_gpus(self):
        other = next(node for node in nodes() if node != self.node)
        script = (f"cat {self.node['path']}/gpu_id {other['path']}/gpu_id; exec 3<>/dev/kfd; "
                  f"cd {KFD}/proc/$$$$ && echo vram_*")
        done = self.execute(["systemd-run", "--quiet", "--pipe", "--wait", "--property=DeviceAllow=/dev/kfd",
                             f"--property=DeviceAllow={self.render}", "sh", "-c", script])
        self.assertEqual(done.stdout.split(), [str(self.node["gpu_id"]), f"vram_{self.node['gpu_id']}"])
        self.assertIn("Operation not permitted", done.stderr)

    def test_partitions_switch_only_once_every_kfd_process_has_exited(self):
        spare = f"/dev/dri/renderD{self.node['drm_render_minor'] + 1}"
        self.assert_errno(errno.ENOENT, self.open, spare)
        holder = self.spawn("exec 3<>/dev/kfd 3>&-; echo closed; read -r line")
        holder.expect("closed")
        self.assert_errno(errno.EBUSY, self.write, "current_compute_partition", "DPX")
        self.write("current_compute_partition", "SPX")
        holder.finish()
        self.log.wait("kfd_release", pid=holder.pid)

        self.addCleanup(self.write, "enforce_isolation", "0")
        self.addCleanup(self.partition, "SPX")
        self.write("enforce_isolation", "1")
        self.partition("dpx")
        self.assertCountEqual([node["location_id"] for node in nodes()], [0x0500, 0x2600, 0x2601])
        self.assertEqual(self.read("enforce_isolation"), "1 0")
        self.assert_errno(errno.EINVAL, self.write, "enforce_isolation", "1")
        self.write("enforce_isolation", " 1 0 7")
        self.assertEqual(self.read("enforce_isolation"), "1 1")
        self.open(spare)
        self.assertRegex((DRI / ADDRESS / "clients").read_text(), rf" {os.getpid()} {spare[-3:]} ")

    def test_the_cleaner_can_succeed_without_cleaning(self):
        self.assertEqual(self.clean(), "-")
        self.assert_errno(errno.EINVAL, self.write, "run_cleaner_shader", "1")
        self.log.fault(ADDRESS, "cleaner_noop")
        self.assertEqual(self.clean(), "noop")

    def test_a_hung_cleaner_outlasts_sigkill(self):
        self.log.fault(ADDRESS, "cleaner_hang")
        writer = self.spawn(f"echo 0 > {DEVICE}/run_cleaner_shader")
        self.log.wait("clean_start")
        writer.kill()
        killed = self.log.mark()
        self.clear_faults()
        self.assertEqual(self.log.wait("write_end", after=self.log.wait("clean", after=killed)).errno, 0)

    def test_only_determinism_limits_the_clock(self):
        self.addCleanup(self.write, "power_dpm_force_performance_level", "auto")
        self.assert_errno(errno.EINVAL, self.write, "power_dpm_force_performance_level", "profile_peak")
        self.assert_errno(errno.EINVAL, self.write, "pp_od_clk_voltage", "s 1 1900")
        self.write("power_dpm_force_performance_level", "perf_determinism")
        self.write("pp_od_clk_voltage", "s 1 1900")
        self.assertIn("1: 2100Mhz", self.read("pp_od_clk_voltage"))
        self.write("pp_od_clk_voltage", "c")
        self.assertIn("1: 1900Mhz", self.read("pp_od_clk_voltage"))


class OldFirmware(DriverTest):
    machines = ("mi300x-oldfw",)

    def test_the_cleaner_succeeds_and_cleans_nothing(self):
        self.assertEqual(int(self.read("fw_version/mec_fw_version"), 16), 149)
        self.write("run_cleaner_shader", "0")
        self.assertEqual(self.log.events("clean"), [])


class Radeon(DriverTest):
    machines = ("workstation",)

    def test_one_context_owns_the_stable_state(self):
        level = "power_dpm_force_performance_level"
        file = self.open(self.render)
        owner, other = context_call(file, ALLOCATE), context_call(file, ALLOCATE)
        self.write(level, "high")
        context_call(file, SET_STABLE_PSTATE, owner, PEAK)
        self.assertEqual(self.read(level), "profile_peak")
        context_call(file, SET_STABLE_PSTATE, owner, NONE)
        self.assert_errno(errno.EBUSY, context_call, file, SET_STABLE_PSTATE, other, NONE)
        self.write(level, "auto")
        context_call(file, SET_STABLE_PSTATE, other, STANDARD)
        context_call(file, FREE, other)
        self.assertEqual(self.read(level), "auto")

    def test_reading_a_sensor_wakes_a_sleeping_gpu(self):
        self.addCleanup(self.write, "power/autosuspend_delay_ms", "5000")
        self.write("power/control", "on")
        self.write("power/autosuspend_delay_ms", "0")
        self.log.forget()
        self.write("power/control", "auto")
        self.log.wait("sleep", pci=ADDRESS)
        self.read("mem_info_vram_used")
        self.assertFalse(self.log.events("wake", pci=ADDRESS))
        self.read("gpu_busy_percent")
        self.assertTrue(self.log.events("wake", pci=ADDRESS))
