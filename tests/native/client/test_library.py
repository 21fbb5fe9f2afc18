"""libgpuvalet against the real daemon."""

import errno
import json
import os
import re
import signal

from tests.native import harness
from tests.support import paths
from tests.support.lease_driver import (ACTIVE, BATCH, CONTAINER, ENDED, EXPIRED, NATIVE, REFUSED, RELEASED,
                                        RESERVATION, REVOKED, THREADS, LeaseDriver)

HEADER = paths.source("gpuvalet.h")
LIBRARY = paths.library()


class Interface(harness.DaemonTest):
    def declared(self):
        return set(re.findall(r"\b(gpuvalet_\w+)\(", re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.S)))

    def test_it_exports_what_the_header_declares_and_nothing_else(self):
        symbols = self.execute(["nm", "--dynamic", "--defined-only", LIBRARY]).stdout
        exported = {line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"}
        self.assertEqual({name.split("@@")[0] for name in exported}, self.declared())
        self.assertEqual([name for name in exported if "@@GPUVALET_" not in name], [])
        self.assertIn("soname: [libgpuvalet.so.0]", self.execute(["readelf", "-d", LIBRARY], env={"LC_ALL": "C"}).stdout)

    def test_the_header_stands_alone_in_c_and_cxx(self):
        for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++11"]):
            self.execute(["clang", *language, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", HEADER])
        self.assertNotIn("protobuf", (paths.installed("gpuvalet.pc")).read_text())

    def test_the_manual_names_every_function(self):
        manual = set(re.findall(r"gpuvalet_\w+", (paths.TOP / "man/libgpuvalet.3").read_text()))
        self.assertEqual(self.declared() - manual, set())


class LibraryTest(harness.DaemonTest):
    def driver(self):
        driver = LeaseDriver(self, paths.built("lease-driver"))
        self.addCleanup(self.finish_quietly, driver.process)
        return driver

    def finish_quietly(self, process):
        """Only an orderly exit looks for leaks."""
        if process.poll() is None:
            self.assertEqual(process.finish(), 0, process.output)

    def waiting_driver(self):
        """Returns a job that has the only GPU, and a driver in line behind it."""
        self.start_daemon(self.tree(1))
        job = self.hold()
        driver = self.driver()
        driver.must("start", NATIVE)
        return job, driver


class Leases(LibraryTest):
    def test_without_a_daemon_it_says_how_to_start_one(self):
        driver = self.driver()
        for call in (["list"], ["acquire", NATIVE]):
            self.assertEqual(driver.call(*call), -errno.ECONNREFUSED)
            self.assertIn("sudo systemctl enable --now gpuvalet", driver.error)

    def test_the_list_is_the_status(self):
        tree = self.tree(1)
        tree.add_gpu(partitions=4)
        self.start_daemon(tree)
        self.wait_status(lambda status: all(unit["state"] == "ready" for unit in status["gpus"]))
        driver = self.driver()
        self.assertEqual(driver.call("list"), 5)
        fields = ("id", "pci", "name", "render_minor", "vram_bytes", "mode", "state", "cleaning")
        self.assertEqual(re.findall(r"^gpu (.*)", driver.process.output, re.M),
                         ["|".join(str(unit[field]) for field in fields) for unit in self.status()["gpus"]])

    def test_a_lease_lasts_from_acquire_to_free_and_leaks_no_descriptor(self):
        self.start_daemon()
        driver = self.driver()
        driver.must("gpus", "1")
        driver.must("note", "from C")
        descriptors = os.listdir(f"/proc/{driver.process.pid}/fd")
        driver.must("acquire", NATIVE)
        unit, shown = self.unit(1), driver.show()
        self.assertEqual(shown.gpus, [["1", unit["pci"], str(unit["render_minor"])]])
        self.assertEqual([(lease["id"], lease["kind"], lease["pid"], lease["note"]) for lease in unit["leases"]],
                         [(shown.id, "process", driver.process.pid, "from C")])
        driver.must("free")
        self.wait_state(1, "ready")
        self.assertEqual(os.listdir(f"/proc/{driver.process.pid}/fd"), descriptors)

    def test_refusals_have_their_errno_and_a_message(self):
        self.start_daemon()
        self.hold("-g", "0")
        for options, error, text in (([("gpus", "9")], errno.EINVAL, "9"),
                                     ([("count", 3)], errno.ENODEV, "3"),
                                     ([("min-gib", 999)], errno.ENODEV, "VRAM"),
                                     ([("note", "x" * 5000)], errno.EINVAL, "shorten"),
                                     ([("gpus", "0"), ("patience", 0)], errno.EBUSY, "GPU"),
                                     ([("gpus", "0"), ("patience", 50)], errno.EBUSY, "GPU")):
            with self.subTest(options=str(options)[:60]):
                driver = self.driver()
                for option in options:
                    driver.must(*option)
                self.assertEqual(driver.call("acquire", NATIVE), -error, driver.error)
                self.assertIn(text, driver.error)
        self.assertEqual(driver.call("acquire", 7), -errno.EINVAL)
        self.assertEqual(driver.call("gpus", "0,,1"), -errno.EINVAL)

    def test_the_descriptor_reports_the_grant_and_the_revocation(self):
        job, driver = self.waiting_driver()
        self.assertEqual(driver.call("wait", 0), -errno.ETIMEDOUT)
        self.assertEqual(driver.show().place, 1)
        driver.send("poll", ACTIVE)
        job.finish()
        self.assertEqual(driver.result(), ACTIVE)
        self.gpuvalet("revoke", "0", "--reason", "red \x1b[31m alert")
        self.assertEqual(driver.call("poll", ENDED), ENDED)
        self.assertEqual(driver.show().cause, REVOKED)
        self.assertRegex(driver.show().reason, r"red [ -~]*\[31m alert")
        self.assertEqual(driver.call("power", 1), -errno.ECANCELED)
        self.assertEqual(driver.call("release"), 0)

    def test_a_wait_that_runs_out_ends_the_lease(self):
        self.start_daemon(self.tree(1))
        self.hold()
        driver = self.driver()
        driver.must("patience", 100)
        driver.must("start", NATIVE)
        self.assertEqual(driver.call("poll", ENDED), ENDED)
        self.assertEqual(driver.show().cause, REFUSED)
        self.assertEqual(driver.call("wait", -1), -errno.EBUSY)

    def test_a_notice_comes_before_the_expiry(self):
        self.start_daemon(config="WarnBefore=1s\n")
        driver = self.driver()
        driver.must("duration", 2000)
        driver.must("start", NATIVE)
        self.assertEqual(driver.call("poll", ENDED), ENDED)
        self.assertRegex(driver.process.output, r"(?m)^notice .*(expire|end)")
        self.assertEqual(driver.show().cause, EXPIRED)

    def test_a_child_cannot_release_its_parent_s_lease(self):
        job, driver = self.waiting_driver()
        self.assertEqual(driver.call("fork"), 0)
        job.finish()
        self.assertEqual(driver.call("poll", ACTIVE), ACTIVE)
        self.assertEqual(driver.call("fork"), 0)
        self.assertEqual(self.unit(0)["state"], "leased")
        self.assertEqual(driver.call("wait", 0), 0)

    def test_the_lease_ends_with_its_process(self):
        self.start_daemon(self.tree(1))
        driver = self.driver()
        driver.must("acquire", NATIVE)
        driver.process.close()
        self.wait_state(0, "ready")


class Handles(LibraryTest):
    def active_driver(self, kind=NATIVE):
        self.start_daemon(self.tree(1))
        driver = self.driver()
        driver.must("acquire", kind)
        return driver

    def test_a_detached_reservation_outlives_its_process(self):
        driver = self.active_driver(RESERVATION)
        lease = driver.show().id
        driver.must("detach")
        self.assertEqual(driver.process.finish(), 0)
        self.assertEqual([(each["id"], each["kind"]) for each in self.unit(0)["leases"]], [(lease, "reservation")])

    def test_an_abort_gives_its_reason_to_the_history(self):
        driver = self.active_driver()
        self.assertTrue(driver.call("cause-is", "-"))
        driver.must("abort", "the model is missing")
        self.assertTrue(driver.call("cause-is", "released"))
        self.wait_state(0, "ready")
        (lease,) = json.loads(self.gpuvalet("history", "--json").stdout)["leases"]
        self.assertIn("the model is missing", lease["reason"])

    def test_a_handle_that_was_sent_gets_the_events_even_after_a_restart(self):
        driver = self.active_driver()
        lease = driver.show().id
        driver.must("pass")
        self.assertEqual([each["id"] for each in self.unit(0)["leases"]], [lease])
        self.restart_daemon()
        driver.must("power", 0)
        self.gpuvalet("revoke", "0")
        self.assertEqual(driver.call("poll", ENDED), ENDED)
        self.assertEqual((driver.show().id, driver.show().cause), (lease, REVOKED))

    def test_a_waiting_lease_is_not_sent(self):
        _, driver = self.waiting_driver()
        self.assertEqual(driver.call("pass"), -errno.ECONNRESET)
        self.assertIn(f"sent {-errno.EINVAL}", driver.process.output)
        self.assertEqual(driver.show().place, 1)

    def test_it_tells_when_the_daemon_is_away(self):
        driver = self.active_driver()
        self.assertEqual(driver.call("connected"), 1)
        self.stop_daemon()
        driver.must("wait", 0)
        self.assertEqual(driver.call("connected"), 0)
        self.start_daemon()

    def test_a_recorded_gpu_has_no_node(self):
        self.assertEqual(self.active_driver().call("has-node", 0), 0)

    def test_shared_memory_passes_over_a_gpu_without_it(self):
        tree = self.tree(0)
        tree.add_gpu(gc=(11, 0, 0))
        self.start_daemon(tree)
        driver = self.driver()
        driver.must("shared-memory", 1)
        self.assertEqual(driver.call("acquire", NATIVE), -errno.ENODEV)
        driver.must("shared-memory", 0)
        driver.must("acquire", NATIVE)


class ExternalLeases(LibraryTest):
    def test_a_batch_job_s_lease_is_found_and_ended_by_its_key(self):
        self.start_daemon(config="Scheduler=yes\n")
        driver = self.driver()
        for option in (("key", "job 7"), ("batch-job", 61001), ("gpus", "0,1")):
            driver.must(*option)
        for _ in range(2):
            driver.must("acquire", BATCH)
            self.assertEqual([(each["id"], each["kind"], each["uid"]) for each in self.unit(1)["leases"]],
                             [(driver.show().id, "batch", 61001)])
            driver.must("detach")
        self.assertEqual(driver.call("release-key", ""), -errno.EINVAL)
        driver.must("release-key", "job 7")
        self.assertIn("released 0,1\n", driver.process.output)
        self.wait_state(1, "ready")
        self.assertEqual(driver.call("release-key", "job 7"), -errno.ENOENT)

    def test_a_container_s_lease_ends_with_its_first_process(self):
        self.start_daemon(self.tree(1))
        container, driver = self.spawn(["cat"]), self.driver()
        for option in (("key", "box"), ("container", container.pid), ("gpus", "0"), ("patience", 0)):
            driver.must(*option)
        driver.must("acquire", CONTAINER)
        driver.must("detach")
        self.assertEqual([each["kind"] for each in self.unit(0)["leases"]], ["container"])
        container.finish()
        self.wait_state(0, "ready")


class Threads(LibraryTest):
    def test_threads_take_turns_on_two_gpus(self):
        self.start_daemon()
        driver = self.driver()
        driver.must("threads-lease", 10)
        self.assertEqual(driver.call("join"), THREADS * 10, driver.process.output)

    def test_a_grant_wakes_every_waiting_thread_and_the_poller(self):
        job, driver = self.waiting_driver()
        driver.must("threads-wait")
        job.finish()
        self.assertEqual(driver.call("join"), 0)
        self.assertEqual(driver.call("poll", ACTIVE), ACTIVE)

    def test_a_release_cancels_every_waiting_thread(self):
        _, driver = self.waiting_driver()
        driver.must("threads-wait")
        driver.must("release")
        self.assertEqual(driver.call("join"), -errno.ECANCELED * THREADS)
        self.assertEqual(driver.show().cause, RELEASED)
        self.assertEqual(self.status()["waiting"], [])

    def test_calls_from_many_threads_are_each_answered_across_a_restart(self):
        self.start_daemon()
        driver = self.driver()
        driver.must("acquire", NATIVE)
        driver.must("threads-call", 200)
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(driver.call("join"), THREADS * 200)
        driver.must("free")


class Restart(LibraryTest):
    def test_a_waiting_lease_keeps_its_place_and_its_descriptor(self):
        job, driver = self.waiting_driver()
        lease = driver.show().id
        driver.send("poll", ACTIVE)
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual([waiting["id"] for waiting in self.status()["waiting"]], [lease])
        job.finish()
        self.assertEqual(driver.result(), ACTIVE)
        driver.must("free")

    def test_an_active_lease_sits_out_an_absence_quietly(self):
        self.start_daemon()
        driver = self.driver()
        driver.must("acquire", NATIVE)
        self.stop_daemon()
        self.assertIn(driver.call("wakeups", 1), range(1, 20))
        self.start_daemon()
        self.assertEqual(driver.call("wait", 0), 0)
        driver.must("release")
        self.wait_status(lambda status: not any(unit["leases"] for unit in status["gpus"]))

    def test_a_lease_that_ended_meanwhile_is_reported(self):
        self.start_daemon(self.tree(1))
        driver = self.driver()
        driver.must("acquire", NATIVE)
        self.restart_daemon()
        self.gpuvalet("revoke", "0")
        self.assertEqual(driver.call("poll", ENDED), ENDED)
