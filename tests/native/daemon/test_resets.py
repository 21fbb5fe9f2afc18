"""What the daemon makes of the kernel's log, which here is a pipe in the tree."""

import fcntl
import itertools
import os
import pathlib
import signal
import struct
import termios

from tests.native import harness

RDNA3 = (11, 0, 0)
RESET, RESUMED = "GPU reset(1) succeeded!", "SMU is resumed successfully!"


class Resets(harness.DaemonTest):
    def start_with(self, *hives):
        self.machine = self.tree(0)
        for hive in hives:
            self.machine.add_gpu(gc=RDNA3, hive=hive)
        self.device = pathlib.Path(self.machine, "sys/bus/pci/devices", self.machine.gpus[0])
        self.level = self.device / "power_dpm_force_performance_level"
        (self.machine.root / "dev").mkdir()
        os.mkfifo(self.machine.root / "dev/kmsg")
        self.kmsg = self.enterContext(open(self.machine.root / "dev/kmsg", "r+b", buffering=0))
        self.numbers = itertools.count()
        self.log_line("initializing kernel modesetting")
        self.start_daemon(self.machine)

    def log_line(self, text, gpu=0, seconds=0):
        """A pipe would join two records, so this waits until a running daemon has read it."""
        self.kmsg.write(f"6,{next(self.numbers)},{seconds * 10**6},-;amdgpu {self.machine.gpus[gpu]}: {text}\n".encode())
        while self.daemon and struct.unpack("i", fcntl.ioctl(self.kmsg, termios.FIONREAD, bytes(4)))[0]:
            self.status()

    def locked_job(self):
        job = self.hold("-g", "0", "--stable-power=peak")
        os.utime(self.level, (0, 0))
        return job

    def wait_set_again(self):
        self.spawn(["tail", "--follow", "--lines=+1", self.log]).expect("is set again: profile_peak")
        self.assertEqual(self.level.read_text(), "profile_peak\n")
        self.assertNotEqual(self.level.stat().st_mtime, 0)

    def test_a_resume_sets_the_level_again_and_the_first_still_comes_back(self):
        self.start_with(0)
        self.level.write_text("high\n")
        job = self.locked_job()
        self.log_line(RESUMED)
        self.wait_set_again()
        self.level.write_text("")
        job.finish()
        self.wait_state(0, "ready")
        self.assertEqual(self.level.read_text(), "high\n")

    def test_a_reset_while_the_daemon_was_down_counts(self):
        self.start_with(0)
        job = self.locked_job()
        self.stop_daemon(signal.SIGKILL)
        self.log_line(RESET)
        self.start_daemon()
        job.expect("the kernel reset GPU 0")
        self.wait_set_again()

    def test_a_gap_in_the_log_may_hide_a_reset(self):
        self.start_with(0)
        self.locked_job()
        next(self.numbers)
        self.log_line("something else")
        self.wait_set_again()

    def test_the_tenant_is_told_when_the_level_cannot_be_set_again(self):
        self.start_with(0)
        job = self.locked_job()
        self.level.unlink()
        self.log_line(RESUMED)
        job.expect("the stable power state is lost.*no power level")
        self.assertEqual((self.unit(0)["state"], self.unit(0)["power"]), ("leased", None))

    def test_a_hive_s_failed_reset_is_logged_for_one_gpu_and_quarantines_all(self):
        self.start_with(7, 7, 8, 0)
        job = self.hold("-g", "1")
        self.log_line("GPU reset end with ret = -62")
        job.expect("tried to reset its GPU, and failed")
        self.assertIn("XGMI hive", self.wait_state(1, "quarantined")["reason"])
        self.assertEqual([unit["state"] for unit in self.status()["gpus"]], ["quarantined"] * 2 + ["ready"] * 2)

    def test_a_queue_s_reset_is_told_and_a_whole_gpu_s_only_once(self):
        self.start_with(0)
        job = self.hold("-g", "0")
        for seconds, text in ((10, RESET), (10, "[drm] device wedged, but no recovery needed"),
                              (20, "[drm] device wedged, but no recovery needed")):
            self.log_line(text, seconds=seconds)
        job.expect("the kernel reset a hung queue on GPU 0")
        self.assertEqual(self.daemon_log().count("was reset"), 2)
