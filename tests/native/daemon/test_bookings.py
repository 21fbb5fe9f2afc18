"""reserve --at, between users. The model test has the scheduler's rules."""

import json
import re
import signal
import time

from tests.native import accounts
from tests.native.daemon import test_stored_state as stored

ADA, BRIAN = accounts.as_user(accounts.ADA), accounts.as_user(accounts.BRIAN)
HOUR = 3600_000


class BookingTest(accounts.AccountsTest):
    def book(self, line, who=ADA):
        return json.loads(self.gpuvalet("reserve", "--json", *line.split(), **who).stdout)["leases"][0]

    def refused(self, line, status, who=ADA):
        return self.gpuvalet(*line.split(), status=status, **who).stderr

    def booked(self):
        return [(booking["user"], booking["gpus"], booking["note"]) for booking in self.status()["bookings"]]

    def expiry(self, gpu):
        return self.unit(gpu)["leases"][0]["expires_at"]


class Booking(BookingTest):
    def test_it_is_shown_and_cancelled(self):
        self.start_daemon()
        done = self.gpuvalet(*"reserve --at tomorrow 9:00 --until 5pm --note demo".split(), **ADA)
        number, = re.fullmatch(r"Booked GPU 0 \(lease (\d+)\) from \S+ 09:00 until 17:00 \(8h\)\.\n", done.stdout).groups()
        for command in ("status", "top"):
            self.assertRegex(self.gpuvalet(command).stdout, r"GPU 0 for ada from \S+ 09:00 until 17:00")
        self.assertEqual((self.booked(), self.status()["waiting"]), ([("ada", ["0"], "demo")], []))
        self.assertIn(f"--lease {number}", self.refused("release", 69))
        self.refused(f"release --lease {number}", 77, BRIAN)
        self.refused(f"promote {number}", 69, {})
        self.assertIn("Cancelled the booking of GPU 0", self.gpuvalet("release", "--lease", number, **ADA).stdout)
        self.gpuvalet("revoke", "--lease", self.book("--at in 2h")["id"])
        self.book("--at in 2h --for 1h")
        self.gpuvalet("release", "--all", **ADA)
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(self.booked(), [])

    def test_limits_clashes_and_mistakes_are_named(self):
        self.start_daemon(config="MaxGPUs=1\nMaxDuration=4h\nMaxBookings=2\nBookAhead=7d\n"
                                 "[GPU 0000:02:00.0]\nAllowUsers=ada\n")
        self.book("--at tomorrow 9:00 2h")
        self.assertRegex(self.refused("reserve --at tomorrow 10:00 --for 1h", 75, BRIAN),
                         r"ada has booked GPU 0 from \S+ 09:00 until 11:00. The next free 1h starts at \S+ 11:00")
        self.book("--at tomorrow 11:00 --for 1h", BRIAN)
        self.assertIn("AllowUsers", self.refused("reserve --at in 3d -g 1", 77, BRIAN))
        for line, status, text in (("--at tomorrow 8:00 --for 2h", 77, "MaxGPUs="), ("--at in 3d --for 5h", 77, "MaxDuration="),
                                   ("--at in 8d", 77, "BookAhead="), ("--at yesterday", 64, "has passed"),
                                   ("--at 2027-02-30", 64, "no such day"), ("--at in 3d --for forever", 64, "needs an end"),
                                   ("--until in 2h --for 1h", 64, "only one"), ("--at in 3d --wait 1h", 64, "--wait")):
            self.assertIn(text, self.refused(f"reserve {line}", status))
        self.book("--at in 3d")
        self.assertIn("MaxBookings=", self.refused("reserve --at in 4d", 77))

    def test_until_alone_holds_however_long_the_wait(self):
        self.start_daemon()
        job = self.hold("-g", "0")
        end = (int(time.time()) // 60 + 90) * 60
        waiter = self.spawn(["gpuvalet", "reserve", "-g", "0", "--until", time.strftime("%FT%RZ", time.gmtime(end))], **ADA)
        waiter.expect("waiting")
        self.restart_daemon()
        job.finish()
        self.assertEqual(waiter.finish(), 0)
        self.assertAlmostEqual(self.expiry(0), end * 1000, delta=5)


class OtherLeases(BookingTest):
    def test_a_job_goes_elsewhere_or_is_told(self):
        self.start_daemon()
        booking = self.book("--at in 1h")
        self.hold(**BRIAN)
        self.assertIsNone(self.expiry(1))
        self.assertEqual(self.gpuvalet("run", "--for", "10min", "true", **BRIAN).stderr.count("booked"), 0)
        job = self.hold(**BRIAN)
        self.assertRegex(job.output, r"ada has booked GPU 0 from .*: if they come for it")
        self.restart_daemon(signal.SIGKILL)
        self.assertIsNone(self.expiry(0))
        self.assertEqual(booking["gpus"], ["0"])

    def test_a_told_job_has_notice_only_while_the_booker_waits(self):
        self.start_daemon(self.tree(1))
        self.book("--at in 1s --for 1h")
        job = self.hold("--wait", "0", **BRIAN)
        self.wait_status(lambda _: "`gpuvalet run` claims them" in self.daemon_log())
        self.assertIsNone(self.expiry(0))
        booker = self.spawn("gpuvalet run true", **ADA)
        job.expect("ada has come for the booking of GPU 0")
        self.assertAlmostEqual(self.expiry(0), time.time() * 1000 + HOUR / 6, delta=60_000)
        self.gpuvalet("revoke", "--lease", self.status()["waiting"][0]["id"])
        booker.finish()
        self.wait_status(lambda _: self.expiry(0) is None)
        self.configure("WarnBefore=100ms\n")
        self.restart_daemon()
        self.gpuvalet("run", "true", **ADA)
        job.expect("has come for it")

    def test_a_job_that_does_not_fit_waits(self):
        self.start_daemon(self.tree(1))
        booking = self.book("--at in 1h --for 1h")
        job = self.spawn("gpuvalet run --for 8h true", **BRIAN)
        job.expect("would run into a booking")
        self.gpuvalet("release", "--lease", booking["id"], **ADA)
        self.assertEqual(job.finish(), 0)

    def test_one_that_cannot_begin_lapses_and_frees_its_other_gpus(self):
        self.start_daemon(config="BookingLapse=100ms\n")
        self.hold("-g", "0", **BRIAN)
        self.book("--at in 100ms -n 2 --for 3h")
        self.gpuvalet("run", "-g", "1", "true", **BRIAN)
        self.wait_status(lambda _: "lapsed, because its GPUs did not come free" in self.daemon_log())

    def test_a_holder_extends_up_to_a_booking_and_no_further(self):
        self.start_daemon(self.tree(1))
        self.gpuvalet("reserve", "1h", **BRIAN)
        self.assertIn("brian has GPU 0", self.refused("reserve --at in 30min", 75))
        self.book("--at in 3h")
        room, = re.search(r"ada has booked .* extended by (\S+) at most", self.refused("extend 3h", 75, BRIAN)).groups()
        self.gpuvalet("extend", room, **BRIAN)
        self.refused("extend 1min", 75, BRIAN)

    def test_it_waits_for_a_job_that_was_there_first_and_then_goes_before_the_line(self):
        self.start_daemon(self.tree(1))
        job = self.hold(**BRIAN)
        waiter = self.spawn("gpuvalet run true", **BRIAN)
        waiter.expect("waiting")
        booking = self.gpuvalet("reserve", "--at", "in 300ms", "--for", "1h", **ADA)
        self.assertIn("is not ended for a booking", booking.stderr)
        self.wait_status(lambda _: "cannot begin yet: GPU 0 is leased to brian" in self.daemon_log())
        self.assertEqual(job.finish(), 0)
        self.wait_status(lambda now: [lease["user"] for lease in now["gpus"][0]["leases"]] == ["ada"])
        self.assertIsNone(waiter.poll())

    def test_it_takes_a_free_gpu_if_it_named_none(self):
        self.start_daemon()
        jobs = [self.hold("-g", gpu, **BRIAN) for gpu in "01"]
        self.assertEqual(self.book("--at in 300ms")["gpus"], ["0"])
        jobs[1].finish()
        self.wait_status(lambda now: [lease["user"] for lease in now["gpus"][1]["leases"]] == ["ada"])

    def test_one_that_is_not_taken_up_lapses_and_one_that_is_stays(self):
        self.start_daemon(config="BookingLapse=1h\n")
        self.book("--at in 100ms -g 0")
        self.book("--at in 100ms -g 1", BRIAN)
        self.wait_status(lambda now: [lease["state"] for gpu in now["gpus"] for lease in gpu["leases"]] == ["active"] * 2)
        self.gpuvalet("run", "true", **BRIAN)
        self.configure("BookingLapse=1ms\n")
        self.restart_daemon()
        self.wait_state(0, "ready")
        self.assertIn("lapsed", self.daemon_log())
        self.assertEqual(self.unit(1)["state"], "leased")


class Reboots(BookingTest):
    def reboot(self, root):
        self.stop_daemon(signal.SIGKILL)
        (self.state / "state").unlink()
        for path in (self.state / "drains", self.state / "bookings"):
            payload = path.read_bytes()[4:].replace(stored.BOOT_ID, b"0" * 36)
            path.write_bytes(stored.checksum(payload) + payload)
        self.start_daemon(root)

    def machine(self, *serials, **options):
        tree = self.tree(len(serials), **options)
        for pci, serial in zip(tree.gpus, serials):
            tree.write(f"sys/devices/pci0000:00/{pci}", serial_number=serial)
        return tree

    def test_it_keeps_its_time_and_follows_its_gpu(self):
        self.start_daemon(self.machine("aa", "bb"))
        booking = self.book("--at in 2h --for 1h -g 1 --note demo")
        self.reboot(self.machine("aa"))
        self.assertEqual(self.booked(), [])
        self.reboot(self.machine("bb", "aa", partitions=2))
        self.assertEqual(self.booked(), [("ada", ["0.0", "0.1"], "demo")])
        again, = self.status()["bookings"]
        self.assertEqual((again["starts_at"], again["expires_at"]), (booking["starts_at"], booking["starts_at"] + HOUR))

    def test_one_under_way_begins_again_with_its_extension(self):
        self.start_daemon()
        booking = self.book("--at in 100ms --for 1h")
        self.wait_status(lambda now: [lease["state"] for lease in now["gpus"][0]["leases"]] == ["active"])
        self.gpuvalet("extend", "1h", **ADA)
        self.reboot(self.root)
        self.wait_state(0, "leased")
        self.assertAlmostEqual(self.expiry(0), booking["starts_at"] + 2 * HOUR, delta=5)

    def test_one_that_cannot_be_stored_is_refused(self):
        self.start_daemon()
        (self.state / "bookings.new").mkdir()
        self.assertIn("cannot write", self.refused("reserve --at in 1h", 69))
        self.assertEqual(self.booked(), [])
        (self.state / "bookings.new").rmdir()
        self.book("--at in 1h")
        self.stop_daemon()
        (self.state / "bookings").write_text("damaged")
        self.start_daemon()
        self.assertIn("must be made again", self.status()["warnings"][0])
