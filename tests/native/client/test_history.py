"""`gpuvalet history`, on what the daemon records and on files from earlier boots."""

import csv
import io
import json
import os
import shutil
import signal
import socket
import time

from tests.native.clients import ADA, BRIAN, ClientTest, needs_root
from tests.support import paths, testkit

HOUR = 3600 * 1000
NOTE = 'a "b"\n\x1b[2J\u202e'


class HistoryTest(ClientTest):
    def setUp(self):
        super().setUp()
        self.now = int(time.time() * 1000)

    def history(self, *options, **how):
        return json.loads(self.gpuvalet("history", "--json", *options, **how).stdout)

    def hours(self, *options):
        return {user["user"]: round(user["gpu_hours"], 1) for user in self.history(*options)["users"]}

    def record(self, event, lease, user, began, at, gpus, **more):
        """A line from an earlier boot. Times are hours ago."""
        return json.dumps({"version": 1, "event": event, "at": self.now - at * HOUR, "boot": "earlier", "lease": lease,
                           "since_at": self.now - began * HOUR, "uid": 61000 + len(user), "user": user, "gpus": gpus,
                           **more}) + "\n"

    def start_with_old_records(self):
        self.start_daemon()
        first, second = ({"id": unit["id"], "pci": unit["pci"]} for unit in self.status()["gpus"])
        eighth = {**second, "id": "1.3", "partition": 3, "partitions": 8}
        self.stop_daemon()
        (self.state / "history.1.jsonl").write_text("".join([
            self.record("end", 2, "ada", 29, 28, [first], inside=1, result="exited"),
            self.record("end", 1, "ada", 30, 26, [first, second], result="released"),
            self.record("clean", 1, "", 0, 26, [first], result="firmware"),
            self.record("quarantine", 1, "", 0, 26, [second], reason="the cleaner hung"),
            "\0\0garbage\n", '{"version": 2}\n', "[1]\n", self.record("end", 9, "x", 2, 1, [7])]))
        (self.state / "history.jsonl").write_text("".join([
            self.record("grant", 3, "brian", 25, 25, [first]),
            self.record("end", 4, "cleo", 24, 8, [eighth], result="expired"),
            '{"version":1,"event":"en']))
        self.start_daemon()


class History(HistoryTest):
    def test_a_lease_is_recorded_across_a_restart_with_its_cleaning(self):
        self.start_daemon()
        self.assertEqual(self.gpuvalet("history").stdout, "No leases on record.\n")
        job = self.hold("-g", "1", "--note", NOTE)
        self.history()
        self.restart_daemon()
        lease, = self.history()["leases"]
        self.assertEqual((lease["state"], lease["ended_at"], lease["uid"]), ("running", None, os.getuid()))
        job.finish()
        self.wait_state(1, "ready")

        lease, = self.history()["leases"]
        self.assertEqual((lease["state"], lease["cause"], lease["note"]), ("ended", "exited", NOTE))
        self.assertEqual([(gpu["id"], gpu["cleaned"]) for gpu in lease["gpus"]], [("1", "off")])
        self.assertIn(r'note: a "b"\n\x1b[2J\u202e', self.gpuvalet("history").stdout)

    def test_leases_that_shared_a_gpu_share_its_cleaning(self):
        self.start_daemon()
        first = self.hold("--shared", "-g", "1")
        for _ in range(2):
            self.gpuvalet("run", "--shared", "-g", "1", "--wait", "0", "--", "true")
        self.assertIn("shared job lease", self.gpuvalet("status").stdout)
        self.assertEqual([lease["gpus"][0]["cleaned"] for lease in self.history()["leases"]], [None] * 3)
        first.finish()
        self.wait_state(1, "ready")
        self.assertEqual([lease["gpus"][0]["cleaned"] for lease in self.history()["leases"]], ["off"] * 3)

    def test_a_running_lease_outlasts_its_record(self):
        self.start_daemon()
        self.hold("-n", "2")
        self.stop_daemon()
        (self.state / "history.jsonl").unlink()
        self.start_daemon()
        self.assertEqual([(lease["state"], len(lease["gpus"])) for lease in self.history()["leases"]], [("running", 2)])

    def test_hours_count_reservations_once_and_partitions_by_their_share(self):
        self.start_with_old_records()
        self.assertEqual(self.hours(), {"ada": 8, "brian": 17, "cleo": 2})
        self.assertEqual(self.hours("--since", "16h"), {"brian": 8, "cleo": 1})
        self.assertEqual(self.hours("-g", "AMD:1"), {"ada": 4, "cleo": 2})
        self.assertEqual(self.hours("--user", "61003", "-g", "0-1"), {"ada": 8})
        self.assertIn("no GPU '7'", self.gpuvalet("history", "-g", "7", status=64).stderr)
        self.assertIn("'no-such'", self.gpuvalet("history", "--user", "no-such", status=64).stderr)

    def test_a_reboot_and_damage_are_reported_as_they_are(self):
        self.start_with_old_records()
        self.gpuvalet("run", "--", "true")
        history = self.history()
        reservation, _, cut_off, _, new = history["leases"]
        self.assertEqual([(gpu["cleaned"], gpu["quarantine"]) for gpu in reservation["gpus"]],
                         [("firmware", None), (None, "the cleaner hung")])
        self.assertEqual((cut_off["state"], cut_off["ended_at"]), ("rebooted", None))
        self.assertEqual([user["user"] for user in history["users"] if user["at_least"]], ["brian"])
        self.assertEqual((new["uid"], history["skipped_lines"]), (os.getuid(), 5))

        shown = self.gpuvalet("history")
        self.assertIn("skipped 5 lines", shown.stderr)
        self.assertRegex(shown.stdout, r"brian +1 +17\.00\+")
        self.assertLessEqual(max(map(len, shown.stdout.splitlines())), 80)

    def test_a_time_that_the_history_does_not_reach_is_said(self):
        self.start_with_old_records()
        self.assertIn("does not reach back that far", self.gpuvalet("history", "--since", "30d").stderr)
        self.assertNotIn("reach back", self.gpuvalet("history", "--since", "1d").stderr)
        self.assertEqual([self.history("--since", since)["complete"] for since in ("30d", "1d")], [False, True])

    def test_a_clock_that_was_set_is_not_billed(self):
        gpu = [{"id": "0", "pci": "0000:01:00.0"}]
        (self.state / "history.jsonl").write_text("".join([
            self.record("grant", 1, "brian", 721, 721, gpu, uptime_ms=HOUR),
            self.record("end", 2, "ada", 721, 1, gpu, held_ms=HOUR // 2, uptime_ms=2 * HOUR),
            self.record("end", 3, "cleo", 1, 5, gpu, held_ms=HOUR, uptime_ms=3 * HOUR)]))
        self.start_daemon()
        self.assertEqual(self.hours("--since", "60d"), {"ada": 0.5, "brian": 2, "cleo": 1})
        before = time.monotonic()
        self.gpuvalet("run", "--", "sleep", "0.1")
        self.wait_state(0, "ready")
        self.assertTrue(100 <= self.history()["leases"][-1]["held_ms"] <= (time.monotonic() - before) * 1000 + 20)
        self.assertIn('"held_ms"', (self.state / "history.jsonl").read_text().splitlines()[-2])

    def write_many(self, count):
        """Several windows of the command's, all within one long lease."""
        first, second = ([{"id": str(index), "pci": f"0000:0{index + 1}:00.0"}] for index in range(2))
        lines = [self.record("grant", 1, "brian", count + 2, count + 2, second)]
        for lease in range(2, count + 2):
            began = count + 3 - lease
            lines += [self.record("grant", lease, "ada", began, began, first, note="n" * 200),
                      self.record("end", lease, "ada", began, began - 1, first, note="n" * 200, result="exited"),
                      self.record("clean", lease, "ada", began, began - 1, first, result="scrub")]
        for number in range(4):
            (self.state / f"history.{number + 1}.jsonl").write_text("".join(lines[number * count:][:count]))

    def test_a_long_history_comes_whole_and_in_order(self):
        self.write_many(8000)
        self.start_daemon()
        short = [lease for lease in self.history()["leases"] if lease["user"] == "ada"]
        self.assertEqual([(lease["id"], lease["gpus"][0]["cleaned"]) for lease in short],
                         [(lease, "scrub") for lease in range(2, 8002)])
        self.assertEqual(self.hours("--since", "101h"), {"ada": 100, "brian": 100})

    def test_one_that_a_restart_cuts_off_is_an_error(self):
        self.write_many(8000)
        self.start_daemon()
        reader = self.spawn(["gpuvalet", "history"])
        reader.expect("LEASE")
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(reader.finish(), os.EX_TEMPFAIL)
        self.assertIn("broke off", reader.output)


class Accounts(HistoryTest):
    def rows(self, *options):
        text = self.gpuvalet("history", "--csv", *options).stdout
        self.assertNotRegex(text.replace("\r\n", ""), "[\0-\x1f\u202e]")
        return list(csv.DictReader(io.StringIO(text, newline=""), strict=True))

    def test_a_job_s_command_and_exit_status_are_in_the_history_alone(self):
        self.start_daemon()
        job = self.spawn(["gpuvalet", "run", "sh", "-c", "echo job; read _; exit 7", "it's secret", ""])
        job.expect("job")
        self.restart_daemon()
        self.assertNotIn("secret", self.gpuvalet("status", "--json").stdout)
        job.stdin.close()
        self.wait_state(0, "ready")  # before the wait, so that every kernel still has the status
        killed = self.hold()
        killed.kill()
        self.wait_status(lambda status: not any(unit["leases"] for unit in status["gpus"]))

        first, second = self.history()["leases"]
        self.assertEqual((first["command"], first["exit_status"], first["signal"]),
                         ("sh -c 'echo job; read _; exit 7' 'it'\\''s secret' ''", 7, None))
        self.assertEqual((second["exit_status"], second["signal"]), (137, 9))
        self.assertRegex(self.gpuvalet("history").stdout, r"(?s)command: sh -c .*exit status: 7\n.*137 \(SIGKILL\)")
        self.assertNotIn("secret", self.daemon_log())

    def test_a_status_that_the_daemon_missed_is_unknown_and_a_long_command_is_cut(self):
        self.start_daemon()
        job = self.spawn(["gpuvalet", "run", "--note", "n" * 200, "sh", "-c", "echo job; exec cat", "\xe9" * 50000])
        job.expect("job")
        command = self.history()["leases"][0]["command"]
        self.stop_daemon()
        job.finish()
        (self.state / "history.jsonl").unlink()
        self.start_daemon()
        self.wait_state(0, "ready")
        lease, = self.history()["leases"]
        self.assertEqual((lease["command"], lease["exit_status"]), (command, None))
        self.assertTrue(command.endswith("\xe9...") and 999 <= len(command.encode()) <= 1000, command)
        self.assertIn("exit status: unknown", self.gpuvalet("history").stdout)

    def test_dates_bound_the_time_held_and_the_time_used(self):
        gpu = [{"id": "0", "pci": "0000:01:00.0"}]
        self.now = int(time.mktime((2020, 1, 16, 0, 0, 0, 0, 0, -1))) * 1000
        (self.state / "history.jsonl").write_text("".join([
            self.record("end", 1, "ada", 28, 20, gpu, used_ms=4 * HOUR),
            self.record("end", 2, "ada", 3, 1, gpu),
            self.record("end", 3, "brian", 1, -2, gpu, used_ms=3 * HOUR),
            self.record("end", 4, "cleo", -3, -4, gpu, command="x"),
            self.record("exit", 4, "cleo", -3, -4, [], exit_status=143, signal=15)]))
        self.start_daemon()
        day = ("--since", "2020-01-15", "--until", "2020-01-15")
        self.assertEqual([(user["user"], user["gpu_hours"], user["used_gpu_hours"], user["used_at_least"])
                          for user in self.history(*day)["users"]], [("ada", 6, 2, True), ("brian", 1, 1, False)])
        self.assertRegex(self.gpuvalet("history", *day).stdout, r"(?s) 8h +4h .* 2h +- .*ada +2 +6\.00 +2\.00\+")
        self.assertEqual([(row["id"], row["used_ms"], row["exit_status"]) for row in self.rows("--since", "2020-01-16 01:00")],
                         [("3", str(3 * HOUR), ""), ("4", "", "143")])
        self.assertEqual(self.rows("--until", "2019-12-31"), [])
        for options, cause in ((["--since", "30"], "such as"), (["--until", "2020-02-30"], "no such day"),
                               (["--since", "1d", "--until", "2d"], "later than"), (["--csv", "--json"], "only one")):
            self.assertIn(cause, self.gpuvalet("history", *options, status=os.EX_USAGE).stderr)

    def test_text_in_csv_stays_text(self):
        notes = {"=1+1": "'=1+1", " @SUM(A1)": "' @SUM(A1)", "-2": "'-2", "+2": "'+2", "\t=1": r"\t=1",
                 "x;=A1; @B1;c": "x;'=A1;' @B1;c", 'x;"=A1': "x;'\"=A1", "x\t=A1": r"x\t=A1",
                 'a,"b";\xe9': 'a,"b";\xe9', NOTE: r'a "b"\n\x1b[2J\u202e'}
        (self.state / "history.jsonl").write_text("".join(
            self.record("end", lease, "ada", 2, 1, [{"id": "0", "pci": "0000:01:00.0"}], note=note, command=note)
            for lease, note in enumerate(notes, 1)))
        self.start_daemon()
        self.assertEqual([(row["note"], row["command"]) for row in self.rows()], [(cell, cell) for cell in notes.values()])


@needs_root
class Users(HistoryTest):
    def lease(self, uid, **options):
        with self.connect(uid) as client:
            lease = client.acquire(gpus=["0"], **options)["leases"][0]["id"]
            client.call(release={})
        return lease

    def as_user(self, uid):
        if not (self.directory / "gpuvalet").exists():
            shutil.copy(paths.built("gpuvalet"), self.directory)  # where another user can run it
            shutil.copy(paths.library(), self.directory / "libgpuvalet.so.0")
        return {"user": uid, "group": uid, "extra_groups": [],
                "env": {"PATH": str(self.directory), "LD_LIBRARY_PATH": str(self.directory)}}

    def lines_sent_to(self, uid):
        client = self.connect(uid)
        client.post(history={})
        with open(socket.recv_fds(client, 4096, 1)[1][0]) as answer:
            return answer.read()

    def test_a_user_is_sent_only_their_own(self):
        self.start_with_old_records()
        own = self.lease(ADA, note="mine")
        others = self.lease(BRIAN, note="secret", command="secret")
        self.wait_state(0, "ready")
        self.connect(BRIAN).acquire(note="secret")

        self.assertNotRegex(self.lines_sent_to(ADA), f"secret|:{BRIAN},|brian|cleo")
        history = self.history(**self.as_user(ADA))
        self.assertEqual([(lease["id"], lease["note"], lease["gpus"][0]["cleaned"]) for lease in history["leases"]],
                         [(own, "mine", "off")])
        self.assertEqual((history["own_only"], history["skipped_lines"]), (True, 5))
        self.gpuvalet("history", "--user", BRIAN, status=os.EX_NOPERM, **self.as_user(ADA))
        self.gpuvalet("receipt", others, status=os.EX_NOPERM, **self.as_user(ADA))
        self.assertIn(f"lease {own}", self.gpuvalet("receipt", own, status=1, **self.as_user(ADA)).stdout)
        # The reboot's time comes from a record of somebody else's.
        self.assertEqual(round(self.history(**self.as_user(61000 + len("brian")))["users"][0]["gpu_hours"]), 17)

    def test_a_cleaning_that_names_a_stranger_reaches_a_sharer_without_the_name(self):
        gpu = [{"id": "0", "pci": "0000:01:00.0"}]
        (self.state / "history.jsonl").write_text("".join([
            self.record("end", 1, "ada", 4, 2, gpu, uid=ADA), self.record("end", 2, "brian", 3, 1, gpu, uid=BRIAN),
            self.record("clean", 2, "brian", 0, 1, gpu, uid=BRIAN, result="scrub")]))
        self.start_daemon()
        self.assertNotRegex(self.lines_sent_to(ADA), f"brian|:{BRIAN},")
        self.assertEqual([lease["gpus"][0]["cleaned"] for lease in self.history(**self.as_user(ADA))["leases"]], ["scrub"])

    def test_a_flood_of_leases_erases_nobody_else_s(self):
        self.start_daemon(config="HistorySize=32K\n")
        own = self.lease(ADA)
        flood = [self.lease(BRIAN) for _ in range(300)]
        deadline = time.monotonic() + testkit.TIMEOUT
        while len((history := self.history())["leases"]) > 40:  # a helper is trimming it
            self.assertLess(time.monotonic(), deadline)
        self.assertEqual([history["leases"][index]["id"] for index in (0, -1)], [own, flood[-1]])
        self.assertEqual({user["uid"]: user["at_least"] for user in history["users"]}, {ADA: False, BRIAN: True})
        self.assertFalse(history["complete"])
        self.assertIn("were dropped for room", self.gpuvalet("history", "--since", "30d").stderr)
        self.assertTrue(self.history(**self.as_user(ADA))["complete"])
