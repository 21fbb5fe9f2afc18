"""Receipts, and what the other commands say of a wipe. With Clean=off every receipt of the daemon's has a shortfall."""

import errno
import json
import os
import pathlib
import socket
import threading

from tests.native.clients import ADA, BRIAN, ClientTest, needs_root
from tests.support import paths, schema
from tests.support.lease_driver import NATIVE, LeaseDriver

GIB = 1 << 30
AT = 1767225600000
ADMINS = 4242
BOOT = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
WIPE = {"vram_bytes": 192 * GIB, "wiped_bytes": 191 * GIB, "reserved_bytes": GIB, "unwiped_bytes": 0,
        "stranded_bytes": 0, "gds_bytes": 4096, "ended_at": AT + 3000, "took_ms": 500}
STRANDED = {**WIPE, "wiped_bytes": 186 * GIB, "unwiped_bytes": 5 * GIB, "stranded_bytes": 3 * GIB}
COMPLETE = {"id": "0", "pci": "0000:01:00.0", "cleaning": "firmware", "left_at": AT + 1000, "cleaned_at": AT + 2000,
            "verified_at": AT, "vram_bytes": 192 * GIB, "wipe": WIPE, "kernel": "6.12.9", "firmware": "MEC 177",
            "serial": "692251001124"}
COMPLETE_TEXT = """Receipt for lease 70

GPU 0 (0000:01:00.0): complete
  Last holder left    2026-01-01 00:00:01 +0000
  Cleaner             firmware (the driver's cleaner shader)
  Cleaned             2026-01-01 00:00:02 +0000
  VRAM written        205084688384 of 206158430208 bytes (192G)
  Driver's reserve    1073741824 bytes (1G)
  GDS written         4096 bytes (4K)
  Wiped               2026-01-01 00:00:03 +0000
  Canary last passed  2026-01-01 00:00:00 +0000
  Kernel              6.12.9
  Firmware            MEC 177
  Serial number       692251001124
"""


class ReceiptTest(ClientTest):
    def receipt(self, *arguments, status=1, **options):
        return json.loads(self.gpuvalet("receipt", "--json", *arguments, status=status, **options).stdout)

    def refusal(self, status, *arguments, **options):
        result = self.gpuvalet("receipt", *arguments, status=status, **options)
        self.assertEqual(result.stdout, "")
        return result.stderr

    def lease_on(self, gpu):
        return self.unit(gpu)["leases"][-1]["id"]


class Live(ReceiptTest):
    def test_it_is_the_same_while_it_runs_after_a_restart_and_once_it_has_ended(self):
        self.start_daemon()
        self.gpuvalet("run", "-n", "2", "--", "true")
        job = self.hold("-n", "2")
        lease = self.lease_on(0)
        first, text = self.receipt(lease), self.gpuvalet("receipt", lease, status=1).stdout
        self.assertEqual((first["version"], first["lease"]), (1, lease))
        self.assertEqual([(gpu["id"], gpu["pci"]) for gpu in first["gpus"]],
                         [(unit["id"], unit["pci"]) for unit in self.status()["gpus"]])
        for gpu in first["gpus"]:
            self.assertEqual((gpu["cleaning"], gpu["vram_wiped_bytes"], gpu["wiped_at"], gpu["complete"]),
                             ("off", 0, None, False))
            self.assertIn("Clean=off", gpu["shortfall"])
        self.restart_daemon()
        self.assertEqual(self.receipt(lease), first)
        job.finish()
        self.wait_status(lambda status: not any(unit["leases"] for unit in status["gpus"]))
        self.restart_daemon()
        self.assertEqual(self.receipt(lease), first)
        self.assertEqual(self.receipt(env={"GPUVALET_LEASE": str(lease)}), first)
        self.assertEqual(self.gpuvalet("receipt", lease, status=1).stdout, text)
        recorded = json.loads(self.gpuvalet("history", "--json").stdout)["leases"][-1]
        self.assertEqual([gpu["receipt"] for gpu in recorded["gpus"]], first["gpus"])

    def test_inside_a_job_it_is_that_jobs_with_or_without_the_variable(self):
        self.start_daemon()
        self.gpuvalet("reserve", "-g", "0")
        self.hold("-g", "0", "--shared")
        self.connect().acquire(gpus=["1"], shared=True, kind="KIND_JOB")  # the test is an ancestor too, but further off
        for script in ("gpuvalet receipt --json", "(env -u GPUVALET_LEASE gpuvalet receipt --json; :)",
                       "GPUVALET_LEASE=1x gpuvalet receipt --json"):
            with self.subTest(script):
                lease, shown = self.gpuvalet("run", "-g", "0", "--shared", "--", "sh", "-c",
                                             f"echo $GPUVALET_LEASE; {script}; :").stdout.split("\n", 1)
                self.assertEqual(json.loads(shown)["lease"], int(lease))

    def test_outside_a_job_it_is_the_reservation_or_the_only_lease(self):
        self.start_daemon(self.tree(3))
        self.assertIn("gpuvalet receipt LEASE", self.refusal(69))
        self.hold("-g", "0")
        self.assertEqual(self.receipt()["lease"], 1)
        self.hold("-g", "1")
        self.assertIn("(1, 2): name one, as in `gpuvalet receipt 1`", self.refusal(64))
        self.assertEqual(self.receipt(env={"GPUVALET_LEASE": "2"})["lease"], 2)
        self.gpuvalet("reserve", "-g", "2")
        self.assertEqual(self.receipt()["lease"], 3)

    def test_a_connections_own_lease_comes_first_and_one_that_waits_has_none(self):
        self.start_daemon(self.tree(1))
        holder, waiter = self.connect(), self.connect()
        holder.acquire()
        waiting = waiter.acquire()["leases"][0]["id"]
        self.assertEqual(holder.call(receipt={})["receipt"]["lease"], 1)
        self.assert_refused(waiter.call(receipt={}), "BUSY", "no receipt yet")
        self.assertIn("still waiting", self.refusal(75, waiting))

    def test_a_mistake_is_named(self):
        self.assertIn("sudo systemctl", self.refusal(69))
        self.start_daemon()
        for word in ("0", "one", "1.3", "", "9" * 20):
            self.assertIn(f"'{word}'", self.refusal(64, word))
        self.assertIn("one lease", self.refusal(64, "1", "2"))
        self.assertIn("no lease 9 is on record", self.refusal(69, "9"))

    @needs_root
    def test_only_its_owner_and_admins_get_it_and_it_names_nobody(self):
        self.start_daemon(config=f"AdminGroup={ADMINS}\n")
        self.directory.chmod(0o777)  # for a sanitizer's report
        ada, brian = ({"user": uid, "group": uid, "extra_groups": []} for uid in (ADA, BRIAN))
        admin = {**brian, "extra_groups": [ADMINS]}
        self.gpuvalet("run", "-g", "0", "--", "true", **brian)
        job = self.hold("-g", "0", **ada)
        self.assertIn("has no lease", self.refusal(69, **brian))
        for ended in (False, True):
            with self.subTest(ended=ended):
                if ended:
                    job.finish()
                    self.wait_state(0, "ready")
                self.assertEqual([self.receipt(2, **who)["lease"] for who in (ada, admin, {})], [2] * 3)
                self.assertIn("not yours", self.refusal(77, 2, **brian))
                self.assertIn("not yours", self.refusal(77, env={"GPUVALET_LEASE": "2"}, **brian))
                for form in ([], ["--json"]):
                    self.assertNotRegex(self.gpuvalet("receipt", 2, *form, status=1, **ada).stdout, rf"\b{BRIAN}\b")

    @needs_root
    def test_another_user_inside_the_job_gets_it(self):
        self.start_daemon()
        shown = self.gpuvalet("run", "--", "sh", "-c", f"setpriv --reuid {ADA} --regid {ADA} --clear-groups "
                              "gpuvalet receipt $GPUVALET_LEASE; :")
        self.assertIn("Receipt for lease 1\n", shown.stdout)

    def test_the_library_has_every_field_of_the_json(self):
        self.start_daemon()
        driver = LeaseDriver(self, paths.built("lease-driver"))
        self.assertEqual(driver.call("receipt", 0), -errno.ENOENT)
        driver.must("acquire", NATIVE)
        lease = driver.show().id
        self.assertEqual([driver.call("receipt", named) for named in (0, lease)], [lease] * 2)
        [gpu] = self.receipt(lease)["gpus"]
        for name, value in gpu.items():
            driver.send("field", name)
            text, number, beyond = driver.process.expect(r"^text (.*) number (\d+) beyond (-?\d+)\n").groups()
            is_text = name in ("id", "pci", "cleaning", "kernel", "firmware", "serial", "shortfall")
            self.assertEqual(driver.result(), -errno.EINVAL if is_text else -errno.ENODATA if value is None else 0, name)
            self.assertEqual((text, int(number)), (value or "-", 0) if is_text else ("-", value or 0), name)
            self.assertEqual(int(beyond), -errno.EINVAL)
        self.assertEqual(driver.call("field", "colour"), -errno.EINVAL)
        driver.must("release")
        self.assertEqual(driver.call("receipt", lease), -errno.ENOENT)
        self.assertEqual(driver.process.finish(), 0)


class Recorded(ReceiptTest):
    def grant(self, lease, *receipts, boot=BOOT):
        gpus = [{"id": str(index), "pci": f"0000:0{index + 1}:00.0", **({"receipt": receipt} if receipt else {})}
                for index, receipt in enumerate(receipts)]
        with (self.state / "history.jsonl").open("a") as history:
            print(json.dumps({"version": 1, "event": "grant", "at": AT, "boot": boot, "lease": lease, "since_at": AT,
                              "uid": os.getuid(), "gpus": gpus}), file=history)

    def test_a_complete_one_exits_with_0(self):
        self.grant(70, {**COMPLETE, "of_a_newer_daemon": [1]})
        self.start_daemon()
        self.assertEqual(self.gpuvalet("receipt", 70, env={"TZ": "UTC"}).stdout, COMPLETE_TEXT)
        self.assertEqual(self.receipt(70, status=0), {"version": 1, "lease": 70, "gpus": [{
            **{name: value for name, value in COMPLETE.items() if name != "wipe"}, "wiped_at": AT + 3000,
            "vram_wiped_bytes": 191 * GIB, "vram_reserved_bytes": GIB, "vram_unwiped_bytes": 0, "vram_stranded_bytes": 0,
            "vram_own": False, "gds_wiped_bytes": 4096, "complete": True, "shortfall": None}]})

    def test_one_shortfall_fails_it_and_is_shown_as_text(self):
        self.grant(70, COMPLETE, {**COMPLETE, "id": "1", "wipe": STRANDED, "vram_own": True, "shortfall": "a\x1b[2J"})
        self.start_daemon()
        self.assertEqual([(gpu["complete"], gpu["vram_unwiped_bytes"], gpu["vram_stranded_bytes"], gpu["vram_own"])
                          for gpu in self.receipt(70)["gpus"]], [(True, 0, 0, False), (False, 5 * GIB, 3 * GIB, True)])
        text = self.gpuvalet("receipt", 70, status=1).stdout
        for pattern in (r"incomplete\n +Shortfall +a\\x1b\[2J", r"Not written .*\(5G\)", r"stranded .*\(3G\)", "only by"):
            self.assertRegex(text, pattern)

    def test_one_that_is_absent_damaged_or_of_another_boot_is_an_error(self):
        damaged = (None, {**COMPLETE, "shortfall": 7}, {**COMPLETE, "kernel": None}, {**COMPLETE, "wipe": {}})
        for lease, receipt in enumerate(damaged, 70):
            self.grant(lease, COMPLETE, receipt)
        self.grant(80, COMPLETE, boot="earlier")
        self.start_daemon()
        for lease, _ in enumerate(damaged, 70):
            self.assertIn(f"no receipt for lease {lease}", self.refusal(69, lease))
        self.assertIn("for this boot", self.refusal(69, 80))
        self.assertEqual([lease["gpus"][-1]["receipt"] is None
                          for lease in json.loads(self.gpuvalet("history", "--json").stdout)["leases"]],
                         [True] * len(damaged) + [False])


class Wipes(ClientTest):
    def serve(self, status):
        """Takes the daemon's place, as a daemon with Clean=off never wipes."""
        def answer():
            while True:
                try:
                    connection, _ = listener.accept()
                except OSError:
                    return
                with connection:
                    while frame := connection.recv(1 << 16):
                        reply = {"serial": schema.decode("wire.Request", frame[1:])["serial"], "hello": {"version": 1}}
                        connection.send(b"\0" + schema.encode("wire.Reply", {**reply, "status": status}))

        self.stop_daemon()
        self.socket.unlink(missing_ok=True)
        listener = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(self.socket))
        listener.listen()
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

    def test_status_and_doctor_report_stranded_vram(self):
        self.start_daemon(self.tree(3))
        status = self.connect().call(status={})["status"]
        status["gpus"][0].update(wipe=WIPE, vram_dirty=False)
        status["gpus"][1].update(wipe=STRANDED, vram_dirty=True)
        self.serve(status)
        whole, stranded, never = self.status()["gpus"]
        self.assertEqual((whole["vram_dirty"], stranded["vram_dirty"], never["wipe"]), (False, True, None))
        self.assertEqual(stranded["wipe"], {**STRANDED, "bytes_per_second": 372 * GIB})
        self.assertRegex(" ".join(self.gpuvalet("status").stdout.split()), r"GPU 1: [^:]* 3G of VRAM [^:]*stranded.*rebind")
        report = json.loads(self.gpuvalet("doctor", "--json", "--root", os.fspath(self.root)).stdout)
        self.assertEqual([[finding["severity"] for finding in gpu["findings"] if "stranded" in finding["text"]]
                          for gpu in report["gpus"]], [[], ["warning"], []])
