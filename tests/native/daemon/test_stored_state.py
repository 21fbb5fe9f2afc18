"""What the daemon stores, and what it makes of a file that is damaged or gone."""

import pathlib
import signal

from tests.native import harness
from tests.support.testkit import unit_of

BOOT_ID = pathlib.Path("/proc/sys/kernel/random/boot_id").read_bytes()[:36]


def checksum(payload):
    value = (2166136261 ^ len(payload)) * 16777619 % 2**32
    for byte in payload:
        value = (value ^ byte) * 16777619 % 2**32
    return value.to_bytes(4, "little")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


class StoredState(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.file = self.state / "state"

    def test_any_damage_is_noticed_and_leaves_a_working_daemon(self):
        self.gpuvalet("reserve", "-g", "1")
        self.stop_daemon(signal.SIGKILL)
        whole = self.file.read_bytes()
        flips = [flipped(whole, at) for at in range(10, len(whole), 2048)]
        for number, damaged in enumerate([*flips, whole[:-100], whole[:-2048], whole[:2048], b"", bytes(len(whole))]):
            with self.subTest(number):
                self.file.write_bytes(damaged)
                self.log.write_bytes(b"")
                self.start_daemon()
                self.assertIn("is damaged", self.daemon_log())
                status = self.status()
                self.assertIn("is damaged or was lost", " ".join(status["warnings"]))
                self.assertTrue(all(unit["dirty"] for unit in status["gpus"]))
                self.assertGreater(int(self.gpuvalet("run", "-g", "0", "--", "printenv", "GPUVALET_LEASE").stdout), 1)
                self.stop_daemon()

    def test_lease_ids_are_not_used_again(self):
        first = self.gpuvalet("run", "--", "printenv", "GPUVALET_LEASE").stdout
        self.wait_state(0, "ready")
        self.restart_daemon(signal.SIGKILL)
        self.assertGreater(int(self.gpuvalet("run", "--", "printenv", "GPUVALET_LEASE").stdout), int(first))

    def rewrite_header(self, old, new):
        stored = self.file.read_bytes()
        header = stored[8:8 + int.from_bytes(stored[4:8], "little")].replace(old, new)
        self.file.write_bytes(checksum(header) + stored[4:8] + header + stored[8 + len(header):])

    def test_a_newer_format_is_refused_and_kept(self):
        self.stop_daemon()
        self.rewrite_header(b"state 1", b"state 9")
        stored = self.file.read_bytes()
        self.assertIn("newer gpuvalet", self.execute(self.daemon_command(), status=69).stderr)
        self.assertEqual(self.file.read_bytes(), stored)

    def test_another_boot_s_leases_are_gone(self):
        self.gpuvalet("reserve")
        self.stop_daemon()
        self.rewrite_header(BOOT_ID, b"0" * 36)
        self.start_daemon()
        self.assertEqual(unit_of(self.status(), 0)["leases"], [])
        self.assertNotIn("damaged", self.daemon_log())


class Drains(harness.DaemonTest):
    def reboot(self, root=None):
        self.stop_daemon(signal.SIGKILL)
        (self.state / "state").unlink()
        drains = self.state / "drains"
        payload = drains.read_bytes()[4:].replace(BOOT_ID, b"0" * 36)
        drains.write_bytes(checksum(payload) + payload)
        self.start_daemon(root)
        self.assertEqual(self.status()["warnings"], [])

    def drained(self):
        return {str(unit["id"]): unit["reason"] for unit in self.status()["gpus"] if unit["state"] == "offline"}

    def test_a_drain_and_a_resume_outlast_a_reboot_and_an_absence(self):
        both = self.tree(2)
        self.start_daemon(both)
        self.gpuvalet("drain", "1", "--reason", "bad memory")
        before = self.drained()
        self.assertRegex(before["1"], "bad memory")
        self.reboot(self.tree(1))
        self.assertEqual(self.drained(), {})
        self.reboot(both)
        self.assertEqual(self.drained(), before)
        self.gpuvalet("resume", "1")
        self.reboot()
        self.assertEqual(self.drained(), {})

    def test_a_drain_follows_the_serial_number_to_another_address(self):
        def machine(*serials):
            tree = self.tree(len(serials))
            for pci, serial in zip(tree.gpus, serials):
                tree.write(f"sys/devices/pci0000:00/{pci}", serial_number=serial)
            return tree

        self.start_daemon(machine("692A", "692B"))
        self.gpuvalet("drain", "1")
        self.reboot(machine("692A", "692C"))
        self.assertEqual(self.drained(), {})
        self.reboot(machine("692B", "692A"))
        self.assertEqual(list(self.drained()), ["0"])

    def test_a_drained_partition_keeps_its_whole_gpu_out_in_another_mode(self):
        self.start_daemon(self.tree(2, partitions=4))
        self.gpuvalet("drain", "1.2")
        self.reboot()
        self.assertEqual(list(self.drained()), ["1.2"])
        self.reboot(self.tree(2, partitions=2))
        self.assertEqual(list(self.drained()), ["1.0", "1.1"])

    def test_no_damage_puts_a_drained_gpu_back_in_service(self):
        self.start_daemon()
        self.gpuvalet("drain", "1")
        self.stop_daemon()
        state, drains = ((self.state / name).read_bytes() for name in ("state", "drains"))
        cases = [*((flipped(state, at), drains, ["1"]) for at in range(10, len(state), 2048)),
                 (state, flipped(drains, 50), ["1"]), (b"", flipped(drains, 50), ["0", "1"]), (b"", b"", ["0", "1"])]
        for number, (state_now, drains_now, expected) in enumerate(cases):
            with self.subTest(number):
                (self.state / "state").write_bytes(state_now)
                (self.state / "drains").write_bytes(drains_now)
                self.start_daemon()
                self.assertEqual(list(self.drained()), expected)
                self.stop_daemon()

    def test_a_drain_that_cannot_be_stored_holds_and_says_so(self):
        self.start_daemon()
        obstacle = self.state / "drains.new"
        obstacle.mkdir()
        self.assertIn("cannot write", self.gpuvalet("drain", "1", status=69).stderr)
        self.assertIn("a reboot undoes", " ".join(self.status()["warnings"]))
        self.assertEqual(list(self.drained()), ["1"])
        obstacle.rmdir()
        self.gpuvalet("reload")
        self.wait_status(lambda now: not now["warnings"])
        self.reboot()
        self.assertEqual(list(self.drained()), ["1"])
