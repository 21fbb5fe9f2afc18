"""The daemon is killed at every step of its work. The GPUs' own log is the judge."""

import os

from tests.guest import harness
from tests.guest.programs import power_client
from tests.support import testkit
from tests.support.guest.crashes import GATE, CrashTest, lasting_helpers, power_level
from tests.support.guest.judge import Judge
from tests.support.guest.tenants import GPU0, is_running


class TheJudge(CrashTest):
    def breaches(self):
        return [breach.partition(" [")[0] for breach in Judge(self.log.events()).breaches]

    @testkit.slow
    def test_it_sees_a_missing_clean_a_useless_one_and_a_double_grant(self):
        def use():
            self.job_holding(0, user=next(self.users)).finish()
            self.wait_rest()

        use()
        self.log.fault(GPU0, "cleaner_noop")
        use()
        self.assertEqual(self.breaches(), [])
        self.reconfigure("[Daemon]\nClean=off\nExempt=root tenant2\n")
        use()
        self.assertEqual(self.breaches(), ["not cleaned after"])
        job = self.job_holding(0, user="tenant1")
        self.assertEqual(self.breaches(), ["not cleaned after"] * 2)
        self.holder(0, user="tenant2").finish()
        self.assertIn("granted while held by", self.breaches())
        job.finish()


@testkit.slow
class Restarts(CrashTest):
    def test_a_brokered_lease_its_power_lock_and_a_waiter_outlast_a_restart_a_kill_and_an_upgrade(self):
        def upgrade():
            """Another release has another gate, which the label tells."""
            (GATE / "label").unlink()
            (GATE / "label").symlink_to("another")
            self.restart()

        client = self.spawn(power_client.command(), user="tenant1")
        self.assertEqual([power_client.ask(client, line) for line in ("broker 0", "power peak")], ["ok", "ok"])
        waiter = self.waiter("-g", "0", command=("gpu-holder", self.nodes[0]))
        helpers = sorted(lasting_helpers())
        self.assertEqual(len(helpers), 2)
        for interrupt, loads_the_gate in (self.restart, False), (self.kill_daemon, False), (upgrade, True):
            program = (GATE / "label").readlink()
            interrupt()
            status = self.status()
            self.assertEqual(((GATE / "label").readlink() != program, (GATE / "label").readlink().name != "another"),
                             (loads_the_gate, True))
            self.assertEqual((status["gpus"][0]["power"]["user"], power_level(GPU0)), ("tenant1", "perf_determinism"))
            self.assertEqual([lease["pid"] for lease in status["waiting"]], [waiter.pid])
            self.assertEqual(sorted(lasting_helpers()), helpers)
            self.assertFalse(self.can_open(self.nodes[0], "tenant2"))
        self.assertEqual((power_client.ask(client, "power none"), power_level(GPU0)), ("ok", "auto"))
        self.assertEqual(power_client.ask(client, "power peak"), "ok")
        client.kill()
        waiter.expect("^holding")
        self.assertEqual(power_level(GPU0), "auto")
        waiter.finish()
        self.assert_nothing_is_left()
        self.assert_no_breach(1)


@testkit.slow
class EveryStep(CrashTest):
    def test_of_a_hand_over_and_the_grant_that_waits_for_it(self):
        """Each tenant locks the power state, and leaves behind a child that holds the GPU and ignores TERM."""
        self.reconfigure("[Daemon]\nKillGrace=10ms\n")

        def ask():
            script = '(trap "" TERM; sleep infinity | gpu-holder "$0" kfd) & read -r _'
            return self.spawn(["gpuvalet", "run", "-g", "0", "--stable-power", "--", "sh", "-c", script, self.nodes[0]],
                              user=next(self.users))

        def await_grant(job):
            job.holder = int(job.expect(r"^holding (\d+)\n")[1])

        def scenario(kill_window):
            last, job = jobs[-1], ask()
            jobs.append(job)
            self.wait_status(lambda now: now["waiting"])
            with kill_window:
                last.finish()
                await_grant(job)
            self.assertFalse(is_running(last.holder))
            self.assertEqual([lease["pid"] for lease in self.unit(0)["leases"]], [job.pid])
            self.assertEqual(power_level(GPU0), "perf_determinism")

        jobs = [ask()]
        await_grant(jobs[0])
        kills = self.at_every_step(scenario, at_least=20)
        jobs[-1].finish()
        self.assert_nothing_is_left()
        self.assert_no_breach(kills)

    def test_of_a_brokered_lease_from_its_request_to_its_release(self):
        def scenario(kill_window):
            since = self.log.mark()
            with kill_window:
                self.execute(["broker-client", "0", "zeroed"], user="tenant1")  # to the judge, each worker is a tenant
                self.log.wait("isolation", after=self.log.events("work", after=since)[-1], value=0)
                status = self.wait_rest()
            self.assert_nothing_is_left(status)

        self.assert_no_breach(self.at_every_step(scenario, at_least=20))

    def test_of_a_partition_switch(self):
        """The GPU is drained first, which must hold for both halves."""
        def halves_are_at_rest(status):
            return [unit["state"] in ("ready", "offline") for unit in status["gpus"][1:]] == [True, True]

        def scenario(kill_window):
            self.gpuvalet("drain", "1")
            with kill_window:
                # The command fails if the daemon dies under it, and is then given again.
                if failure := self.gpuvalet("partition", "1", "DPX", status=None).returncode:
                    self.assertEqual(failure, os.EX_UNAVAILABLE)
                    self.gpuvalet("partition", "1", "DPX")
                halves = self.wait_status(halves_are_at_rest)["gpus"][1:]
            self.assertEqual([unit["state"] for unit in halves], ["offline"] * 2)
            first, second = map(harness.render_node, halves)
            self.assertFalse(self.can_open(second, "tenant1"))
            self.gpuvalet("resume", "1")
            self.gpuvalet("run", "-g", "1", "--", "gpu-holder", first, "--", "gpu-holder", second,
                          user=next(self.users))
            self.gpuvalet("partition", "1", "SPX", "--wait", "forever")

        self.assert_no_breach(2 * self.at_every_step(scenario, at_least=10))
        self.assert_nothing_is_left()
