"""What the daemon makes of the driver's counts of memory errors and retired pages."""

import itertools
import json
import os
import signal

from tests.native import harness
from tests.native.daemon import test_stored_state as stored
from tests.native.daemon.test_server import AS_TENANT

ONE_ERROR = "drained for 1 new uncorrectable memory error"


class Health(harness.DaemonTest):
    def start_with(self, gpus=1, config="", partitions=1, **counts):
        self.machine = self.tree(gpus, partitions=partitions)
        for index, pci in enumerate(self.machine.gpus):
            self.machine.write(f"sys/bus/pci/devices/{pci}", serial_number=f"692A{index}")
            self.machine.set_memory_counts(pci)
        self.ras = self.count(**counts)
        (self.machine.root / "dev").mkdir()
        os.mkfifo(self.machine.root / "dev/kmsg")
        self.kmsg = self.enterContext(open(self.machine.root / "dev/kmsg", "r+b", buffering=0))
        self.numbers = itertools.count()
        self.start_daemon(self.machine, config)

    def count(self, **counts):
        return self.machine.set_memory_counts(self.machine.gpus[0], **counts)

    def log_line(self, text):
        self.kmsg.write(f"6,{next(self.numbers)},0,-;amdgpu {self.machine.gpus[0]}: {text}\n".encode())

    def reboot(self, **counts):
        self.stop_daemon()
        (self.state / "state").unlink()
        drains = self.state / "drains"
        payload = drains.read_bytes()[4:].replace(stored.BOOT_ID, b"0" * 36)
        drains.write_bytes(stored.checksum(payload) + payload)
        self.count(**counts)
        self.start_daemon()

    def assert_drained(self, reason):
        """A request is refused, or goes back to waiting if its own admission finds the fault."""
        request = self.start(["gpuvalet", "run", "-g", "0", "true"])
        try:
            request.expect(f"GPU 0 is offline: .*{reason}")
        finally:
            request.close()
        self.assertTrue(self.wait_state(0, "offline")["health"]["drained"])

    def assert_in_service(self):
        self.gpuvalet("run", "-g", "0", "true")
        self.assertFalse(self.wait_state(0, "ready")["health"]["drained"])

    def drains_in_history(self, **options):
        history = json.loads(self.gpuvalet("history", "--json", **options).stdout)
        return [gpu["drain"] for lease in history["leases"] for gpu in lease["gpus"]]

    def finding(self, *arguments):
        report = json.loads(self.gpuvalet("doctor", "--json", "--root", self.machine.root, *arguments, status=None).stdout)
        return {each["check"]: each for each in report["gpus"][0]["findings"]}

    def test_the_counts_and_the_serial_number_are_shown_and_corrected_errors_drain_nothing(self):
        self.start_with(pages=16)
        self.count(ce=3, pages=16)
        unit = self.unit(0)
        self.assertEqual((unit["serial"], unit["health"]), ("692A0", {
            "uncorrectable": 0, "deferred": 0, "correctable": 3, "retired_pages": 16, "max_retired_pages": 128,
            "failure": None, "drained": False}))
        words = "0 uncorrectable and 3 corrected memory errors, 16 retired pages"
        self.assertIn(f"GPU 0 (serial 692A0): {words}", " ".join(self.gpuvalet("status").stdout.split()))
        found = self.finding()
        self.assertEqual([found["health"]["text"], found["serial"]["text"]], [words, "692A0"])
        self.count(ce=4, pages=16)
        metrics = self.gpuvalet("metrics").stdout
        self.assertRegex(metrics, r'gpu_memory_errors_total\{.*type="correctable"\} 4\n(?s:.*)gpu_retired_pages\{.*\} 16\n')
        self.assertIn('serial="692A0"', metrics)
        self.assert_in_service()

    def test_the_kernel_s_word_drains_the_gpu_and_the_lease_is_told_and_goes_on(self):
        self.start_with()
        job = self.hold("-g", "0", **AS_TENANT)
        self.count(de=1)
        self.log_line("{1}socket: 0, die: 0, 1 new deferred hardware errors detected in umc block")
        job.expect(f"GPU 0 is {ONE_ERROR}, so check your results; this lease goes on")
        self.assertEqual(job.finish(), 0)
        self.assert_drained(ONE_ERROR)
        self.assertEqual(self.drains_in_history(**AS_TENANT), ["1 new uncorrectable memory error"])
        self.assertIn("GPU 0 was drained: 1 new", self.gpuvalet("history").stdout)
        self.assertIn("its serial number is 692A0", self.daemon_log())

    def test_an_error_in_a_lease_s_last_moment_is_that_lease_s_and_the_next_goes_elsewhere(self):
        self.start_with(2)
        job, other = self.hold("-g", "0"), self.hold("-g", "1")
        waiter = self.spawn(["gpuvalet", "run", "--", "sh", "-c", "echo got $GPUVALET_GPUS"])
        waiter.expect("place 1")
        self.count(ue=1)
        job.finish()
        self.spawn(["tail", "--follow", "--lines=+1", self.log]).expect("your lease there has just ended")
        other.finish()
        waiter.expect("got 1")
        self.assertEqual(self.drains_in_history(), ["1 new uncorrectable memory error", None, None])

    def test_an_error_that_nothing_announces_is_found_by_the_admission(self):
        self.start_with(2)
        self.count(ue=1)
        self.assertEqual(self.gpuvalet("run", "--", "printenv", "GPUVALET_GPUS").stdout, "1\n")
        self.assert_drained(ONE_ERROR)
        self.assertRegex(self.gpuvalet("history").stdout, "GPU 0 was drained at .*: 1 new")

    def test_a_request_for_that_very_gpu_waits_for_the_admin(self):
        self.start_with()
        self.count(ue=1)
        job = self.spawn(["gpuvalet", "run", "echo", "began"])
        job.expect(f"still waiting, but GPU 0 is offline: {ONE_ERROR}")
        self.gpuvalet("run", "true", status=69)
        self.gpuvalet("resume", "0")
        job.expect("began")

    def test_an_error_while_no_daemon_ran_is_told_to_the_lease(self):
        self.start_with()
        job = self.hold("-g", "0")
        self.stop_daemon(signal.SIGKILL)
        self.count(ue=1)
        self.start_daemon()
        job.expect(ONE_ERROR)

    def test_what_was_accepted_stays_so_and_a_new_error_counts_from_zero(self):
        self.start_with(ue=2, pages=32)
        self.reboot(pages=32)
        self.assert_drained("2 new uncorrectable memory errors")
        self.gpuvalet("resume", "0")
        self.count(ue=1, pages=48)
        self.assert_drained(ONE_ERROR)
        self.assertIn("a new one drains it again", self.gpuvalet("resume", "0").stdout)
        self.restart_daemon(signal.SIGKILL)
        self.assert_in_service()
        self.reboot(ue=1, pages=64)
        self.assert_drained(ONE_ERROR)
        self.gpuvalet("resume", "0")
        self.reboot(pages=64)
        self.assert_in_service()

    def test_a_new_load_of_the_driver_counts_from_zero(self):
        self.start_with(ue=1)
        self.gpuvalet("resume", "0")
        self.ras.rename(self.ras.with_name("old"))
        self.count(ue=1)
        self.assert_drained(ONE_ERROR)

    def test_new_pages_betray_an_error_before_a_reboot_unless_it_was_counted(self):
        self.start_with(de=1)
        self.gpuvalet("resume", "0")
        self.reboot(pages=16)  # the driver retired them as it unloaded
        self.assert_in_service()
        self.reboot(pages=0)  # it could not read the EEPROM
        self.reboot(pages=16)
        self.assert_in_service()
        self.reboot(pages=32)
        self.assert_drained("16 newly retired pages")

    def test_too_many_pages(self):
        self.start_with(pages=128)
        self.assert_in_service()
        self.configure("MaxRetiredPages=100\n")
        self.gpuvalet("reload")
        self.assert_drained("128 retired pages, more than MaxRetiredPages=100")
        self.gpuvalet("resume", "0")
        self.reboot(pages=128)
        self.assert_in_service()
        self.count(pages=1000)
        self.assert_drained("1000 retired pages")

    def test_the_default_limit_and_none(self):
        self.start_with(pages=129, config="MaxRetiredPages=unlimited\n")
        self.assert_in_service()
        self.stop_daemon()
        self.start_daemon(config="")
        self.assert_drained("more than MaxRetiredPages=128")

    def test_a_count_that_cannot_be_read_is_no_zero(self):
        self.start_with(config="CleanTimeout=1s\n")
        for text in ("Query currently inaccessible\n", "", "ue: -1\nce: 0\n", "ue: 0\nce: 0\nde: x\n"):
            (self.ras / "umc_err_count").write_text(text)
            health = self.unit(0)["health"]
            self.assertEqual((health["uncorrectable"], health["drained"]), (None, False))
            self.assertIn("umc_err_count says", health["failure"])
        self.assertEqual(self.finding()["health"]["severity"], "warning")
        metrics = self.gpuvalet("metrics").stdout
        self.assertNotIn("gpu_memory_errors_total{", metrics)
        self.assertRegex(metrics, r"gpu_health_unreadable\{.*\} 1\n")
        self.assert_drained("memory counts that cannot be read")
        self.gpuvalet("resume", "0")
        self.restart_daemon()
        self.assert_in_service()
        self.count(ue=1)
        self.assert_drained(ONE_ERROR)

    def test_an_admission_waits_for_a_reset_to_end(self):
        self.start_with()
        file = self.ras / "umc_err_count"
        file.unlink()
        os.mkfifo(file)
        job = self.spawn(["gpuvalet", "run", "echo", "began"])
        with open(file, "w") as first_read:
            self.count()
            first_read.write("Query currently inaccessible\n")
        job.expect("began")

    def test_a_driver_without_a_table_of_pages_has_no_zero(self):
        self.start_with()
        (self.ras / "version").write_text("table version: 0x0\n")
        self.assertIsNone(self.unit(0)["health"]["retired_pages"])
        self.assertIn("no table of retired pages", self.finding()["health"]["text"])

    def test_a_sleeping_gpu_is_not_read(self):
        self.start_with(ce=1)
        self.machine.write(self.ras.parent, **{"power/runtime_status": "suspended"})
        self.count(ce=2)
        self.gpuvalet("metrics")
        self.assertEqual(self.unit(0)["health"]["correctable"], 1)
        self.restart_daemon()
        self.assertIsNone(self.unit(0)["health"]["correctable"])
        self.assertEqual(self.finding()["health"]["severity"], "unknown")
        self.machine.write(self.ras.parent, **{"power/runtime_status": "active"})
        self.assertEqual(self.unit(0)["health"]["correctable"], 2)

    def test_every_partition_is_drained_and_the_gpu_is_counted_once(self):
        self.start_with(2, partitions=2)
        jobs = self.hold("-g", "0.0"), self.hold("-g", "0.1")
        self.count(ue=1)
        self.assertEqual([unit["health"]["drained"] for unit in self.status()["gpus"]], [True, True, False, False])
        for job in jobs:
            job.expect(ONE_ERROR)
        self.assertEqual(self.gpuvalet("metrics").stdout.count('type="uncorrectable"'), 2)

    def test_aca_s_file_and_an_old_driver_s_two_lines(self):
        self.start_with()
        (self.ras / "umc_err_count").unlink()
        (self.ras / "aca_umc").write_text("ue: 1\nce: 0\n")
        self.assert_drained(ONE_ERROR)

    def test_a_recorded_gpu_without_ras_has_no_counts(self):
        self.start_daemon(self.recording("mi210"))
        self.assertEqual([unit["health"] for unit in self.status()["gpus"]], [None] * 8)
        self.assertNotIn("Health", self.gpuvalet("status").stdout)
