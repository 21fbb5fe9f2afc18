"""The stable power state has one holder, and the previous level comes back however that holder ends."""

import errno
import pathlib
import re
import signal

from tests.guest import harness
from tests.guest.programs.power_client import ask, command
from tests.support import testkit

GPU1 = "0000:26:00.0"
DEVICE = pathlib.Path("/sys/bus/pci/devices", GPU1)
LEVEL = DEVICE / "power_dpm_force_performance_level"
LIMITS = DEVICE / "pp_od_clk_voltage"


def level():
    return LEVEL.read_text().strip()


def limits():
    """The least and most of the shader clock, then of the memory clock."""
    return [int(megahertz) for megahertz in re.findall(r"(\d+)Mhz", LIMITS.read_text())]


class PowerTest(harness.GuestTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.return_to_auto)

    def return_to_auto(self):
        self.clear_faults()
        self.end_tenants()
        self.start_daemon()
        self.wait_status(lambda now: not any(unit["leases"] or unit["state"] in ("draining", "cleaning")
                                             for unit in now["gpus"]))
        LEVEL.write_text("auto")

    def kill_job(self, job):
        job.kill()
        harness.wait_exit(job.job_pid, send=signal.SIGKILL)

    def kill_with_the_daemon(self, job):
        """The daemon is stopped first, so that it cannot have acted on the job's end."""
        daemon = self.daemon_pid()
        self.execute(["kill", "-STOP", daemon])
        self.kill_job(job)
        harness.wait_exit(daemon, send=signal.SIGKILL)

    def brokered(self, gpu, user="tenant1"):
        client = self.spawn(command(), user=user)
        self.assertEqual(ask(client, f"broker {gpu}"), "ok")
        return client


class Instinct(PowerTest):
    machines = ("mi300x", "mi300x@newest")

    def test_a_tenant_gets_determinism_at_a_committed_clock(self):
        before = limits()
        job = self.hold("-g", "1", "--stable-power", user="tenant1")
        self.assertEqual((level(), limits()[1]), ("perf_determinism", 1900))
        power = self.unit(1)["power"]
        self.assertEqual((power["user"], power["applied"]), ("tenant1", "perf_determinism at 1900 MHz"))
        self.assertIsNone(self.unit(0)["power"])
        self.assertEqual(job.finish(), 0)
        self.assertIsNone(self.wait_state(1, "ready")["power"])
        self.assertEqual((level(), limits()), ("auto", before))
        self.assertEqual({(event.level, event.errno) for event in self.log.events("power")},
                         {("perf_determinism", 0), ("auto", 0)})
        self.assertEqual([event.max for event in self.log.events("clock", determinism=1)], [1900])
        last = self.log.events("clock")[-1]
        self.assertEqual((last.min, last.max, last.determinism), (*before[:2], 0))

        # Our clock must not be left staged for an admin's next commit.
        LEVEL.write_text("manual")
        LIMITS.write_text("c")
        self.assertEqual(limits(), before)

    def test_manual_and_its_limits_come_back_however_the_holder_ends(self):
        def restart_then_finish(job):
            self.restart()
            self.assertEqual(self.unit(1)["power"]["applied"], "perf_determinism at 1900 MHz")
            self.assertEqual((level(), limits()[1]), ("perf_determinism", 1900))
            job.finish()

        LEVEL.write_text("manual")
        for line in ("s 0 700", "s 1 1500", "m 1 1100", "c"):
            LIMITS.write_text(line)
        before = limits()
        self.assertEqual((before[0], before[1], before[3]), (700, 1500, 1100))
        for end in (self.kill_job, self.kill_with_the_daemon, restart_then_finish):
            job = self.hold("-g", "1", "--stable-power", user="tenant1")
            self.assertEqual((level(), limits()[1]), ("perf_determinism", 1900))
            end(job)
            self.wait_state(1, "ready")
            self.assertEqual((level(), limits()), ("manual", before), end.__name__)

    def test_a_lock_that_fails_runs_no_job_and_changes_nothing(self):
        self.log.fault(GPU1, "clocks_refused")
        done = self.gpuvalet("run", "-g", "1", "--stable-power", "--", "echo", "ran", user="tenant1", status=69)
        self.assertEqual(done.stdout, "")
        self.assertIn("cannot set the clock limits", done.stderr)
        self.wait_state(1, "ready")
        self.assertEqual(level(), "auto")

    def test_partitions_share_one_lock_and_a_rival_is_told_who_has_it(self):
        self.spoil()
        self.systemctl("stop", *harness.UNITS)
        harness.write_once_free(DEVICE / "current_compute_partition", "DPX")
        self.configure(harness.USERS_SIDE_BY_SIDE, apply=None)
        self.start_daemon()
        job = self.hold("-g", "1.0", "--stable-power", user="tenant1")
        refused = self.gpuvalet("run", "-g", "1.1", "--stable-power", "--wait", "0", "--", "true", user="tenant2",
                                status=75)
        self.assertIn("tenant1", refused.stderr)
        rival = self.brokered("1.1", "tenant2")
        self.assertRegex(ask(rival, "power min_sclk"), rf"^{errno.EBUSY} .*tenant1")
        self.assertEqual(limits()[1], 1900)

        job.finish()
        self.wait_state("1.0", "ready")
        self.assertEqual(level(), "auto")
        self.assertEqual(ask(rival, "power min_sclk"), "ok")
        self.assertEqual((level(), limits()[1]), ("perf_determinism", limits()[0]))
        self.assertEqual(ask(rival, "power none"), "ok")
        self.assertEqual(level(), "auto")


class Radeon(PowerTest):
    machines = ("workstation", "workstation@6.1")

    def setUp(self):
        super().setUp()
        self.node = harness.render_node(self.unit(1))

    def wait_asleep(self):
        mark = self.log.mark()
        if (DEVICE / "power/runtime_status").read_text().strip() != "suspended":
            self.log.wait("sleep", after=mark, pci=GPU1)

    def test_the_tenant_s_own_profiler_is_not_refused(self):
        LEVEL.write_text("high")
        job = self.spawn(command("gpuvalet", "run", "-g", "1", "--stable-power", "--"), user="tenant1")
        self.assertEqual(ask(job, f"profile {self.node} standard"), "ok")
        self.assertEqual(level(), "profile_standard")
        self.assertFalse(self.unit(1)["power"]["kernel_lock"])
        self.assertEqual(ask(job, f"profile {self.node} peak"), "ok")
        self.assertEqual(level(), "profile_peak")
        job.finish()
        self.wait_state(1, "ready")
        self.assertEqual(level(), "high")

    def test_without_a_lock_a_profiler_s_leavings_go_and_an_admin_s_change_stays(self):
        LEVEL.write_text("high")
        job = self.spawn(command("gpuvalet", "run", "-g", "1", "--"), user="tenant1")
        self.assertEqual(ask(job, f"profile {self.node} peak"), "ok")
        job.finish()
        self.wait_state(1, "ready")
        self.assertEqual(level(), "high")

        job = self.hold("-g", "1", user="tenant1")
        LEVEL.write_text("low")
        job.finish()
        self.wait_state(1, "ready")
        self.assertEqual(level(), "low")

    def test_high_comes_back_when_client_and_daemon_are_killed(self):
        LEVEL.write_text("high")
        job = self.hold("-g", "1", "--stable-power=min_sclk", user="tenant1")
        self.assertEqual(level(), "profile_min_sclk")
        self.kill_with_the_daemon(job)
        # Nobody asks the daemon for anything.
        self.log.wait("power", after=self.log.events("power", level="profile_min_sclk")[0], level="high")
        self.wait_state(1, "ready")
        self.assertEqual(level(), "high")

    def test_another_program_s_write_is_reported_and_not_fought(self):
        job = self.hold("-g", "1", "--stable-power=peak", user="tenant1")
        self.assertIsNone(self.unit(1)["power"]["overridden"])
        LEVEL.write_text("low")
        mark = self.log.mark()
        self.assertEqual(self.unit(1)["power"]["overridden"], "low")
        self.assertIn("set the level to low", " ".join(self.gpuvalet("doctor").stdout.split()))
        self.assertEqual((level(), self.log.events("power", after=mark)), ("low", []))
        job.finish()
        self.wait_state(1, "ready")
        self.assertEqual(level(), "auto")

    @testkit.slow
    def test_only_a_lease_wakes_a_sleeping_gpu_and_it_sleeps_again(self):
        self.wait_asleep()
        mark = self.log.mark()
        self.assertIsNone(self.unit(1)["busy_percent"])
        self.gpuvalet("doctor")
        self.restart()
        self.wait_state(1, "ready")
        self.assertEqual(self.log.events("wake", after=mark, pci=GPU1), [])

        job = self.hold("-g", "1", "--stable-power=peak", user="tenant1")
        locked = self.log.wait("power", after=mark, level="profile_peak", errno=0)
        asleep = self.log.wait("sleep", after=locked, pci=GPU1)
        self.assertIsNone(self.unit(1)["power"]["overridden"])
        self.assertEqual(self.log.events("wake", after=asleep, pci=GPU1), [])
        job.finish()
        restored = self.log.wait("power", after=asleep, level="auto", errno=0)
        self.log.wait("sleep", after=restored, pci=GPU1)


class RadeonBrokered(PowerTest):
    machines = ("workstation",)

    def setUp(self):
        super().setUp()
        self.node = harness.render_node(self.unit(1))

    def test_a_brokered_lease_holds_the_kernel_s_lock_across_a_restart(self):
        profiler = self.spawn(command())
        client = self.brokered(1)
        # The kernel gives no lock to a context that asks for the state in force.
        for before in ("high", "profile_peak"):
            LEVEL.write_text(before)
            self.assertEqual(ask(client, "power peak"), "ok")
            self.assertEqual(level(), "profile_peak")
            self.assertRegex(ask(profiler, f"profile {self.node} standard"), f"^{errno.EBUSY} ")
            self.assertEqual(ask(client, "power none"), "ok")
            self.assertEqual(level(), before)

        LEVEL.write_text("manual")
        self.assertEqual(ask(client, "power min_mclk"), "ok")
        self.restart()
        self.assertTrue(self.unit(1)["power"]["kernel_lock"])
        self.assertRegex(ask(profiler, f"profile {self.node} standard"), f"^{errno.EBUSY} ")
        self.assertEqual(level(), "profile_min_mclk")
        profiler.finish()
        client.kill()
        self.wait_state(1, "ready")
        self.assertEqual(level(), "manual")

    def test_a_lock_held_outside_gpuvalet_is_not_taken_away(self):
        profiler = self.spawn(command())
        client = self.brokered(1)
        self.assertEqual(ask(profiler, f"profile {self.node} peak"), "ok")
        self.assertIn("outside gpuvalet", ask(client, "power standard"))
        self.assertEqual(level(), "profile_peak")
        self.assertEqual(self.log.events("power"), [])
        profiler.finish()


class RadeonClocks(PowerTest):
    """What reaches the power controller, which forgets it in a reset and in its sleep."""

    machines = ("workstation", "workstation@6.1", "rdna3-new")
    LEAST, BASE, MOST = 500, 1900, 2498

    def wait_pinned(self, megahertz, after):
        return self.log.wait("clock", after=after, pci=GPU1, min=megahertz)

    def test_a_lock_is_set_again_after_a_sleep_and_after_a_reset(self):
        delay = DEVICE / "power/autosuspend_delay_ms"
        self.addCleanup(delay.write_text, delay.read_text())
        job = self.hold("-g", GPU1, "--stable-power", user="tenant1")
        locked = self.wait_pinned(self.BASE, None)

        delay.write_text("0")
        asleep = self.log.wait("sleep", after=locked, pci=GPU1)
        delay.write_text("60000")
        self.execute(["sh", "-c", ': <>"$0"', next(DEVICE.glob("drm/renderD*")).name], cwd="/dev/dri")
        self.wait_pinned(self.BASE, self.log.wait("wake", after=asleep, pci=GPU1))

        self.reset_gpu(GPU1)
        self.wait_pinned(self.BASE, self.log.wait("reset", pci=GPU1, failed=0))
        ended = self.log.mark()
        job.finish()
        self.log.wait("clock", after=ended, pci=GPU1, min=self.LEAST, max=self.MOST)
