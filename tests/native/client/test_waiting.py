"""Who goes next, and what those who wait and those who are waited for are told."""

import os
import signal

from tests.native.accounts import ADA, BRIAN, CLEO, AccountsTest, as_user
from tests.support.terminal import Terminal

JOB = ["sh", "-c", "echo job $GPUVALET_GPUS; exec cat"]


def words(text):
    return " ".join(text.split())


class WaitingTest(AccountsTest):
    def ask(self, *arguments, uid=ADA, prefix=()):
        return self.spawn([*prefix, "gpuvalet", "run", *arguments, "--", *JOB], **as_user(uid))

    def queue(self, *arguments, **options):
        """Returns a `gpuvalet run` once it is in line. `place` is where it began."""
        waiter = self.ask(*arguments, **options)
        waiter.place = int(waiter.expect(r"place (\d+) in line")[1])
        return waiter

    def gpu_of(self, job):
        return job.expect(r"^job (\S+)\n")[1]

    def line(self):
        return [lease["pid"] for lease in self.status()["waiting"]]

    def shown(self, *arguments):
        return words(self.gpuvalet("status", *arguments).stdout)


class InsideAReservation(WaitingTest):
    def test_a_sweep_runs_one_job_on_each_gpu_and_outlasts_the_daemon_and_the_reservation(self):
        self.start_daemon(self.tree(3))
        self.gpuvalet("reserve", "-g", "0,1", **as_user(ADA))
        first, second = (self.hold(**as_user(ADA)) for _ in range(2))
        third, fourth = self.queue(), self.queue()
        third.expect("your other jobs have the reserved GPUs.*GPU 2 is ready, but outside")
        self.assertIn("Waiting inside reservations 1. ada wants 1 GPU", self.shown())
        self.assertIn("--shared", self.gpuvalet("run", "--wait", "0", "true", status=os.EX_TEMPFAIL, **as_user(ADA)).stderr)
        self.restart_daemon(signal.SIGKILL)
        second.finish()
        self.assertEqual((self.gpu_of(third), self.line()), ("1", [fourth.pid]))
        self.gpuvalet("release", "--force", **as_user(ADA))
        fourth.expect("your reservation has ended")
        self.gpu_of(fourth)

    def test_shared_jobs_spread_evenly(self):
        self.start_daemon()
        self.gpuvalet("reserve", "-n", "2", **as_user(ADA))
        self.assertCountEqual([self.gpu_of(job) for job in [self.ask("--shared") for _ in range(4)]], "0011")

    def test_a_job_does_not_wait_for_the_job_that_started_it(self):
        self.start_daemon()
        self.gpuvalet("reserve", "-n", "2", **as_user(ADA))
        script = 'echo parent; read go; gpuvalet run gpuvalet run true && gpuvalet run -n 2 true'
        parents = [self.spawn(["gpuvalet", "run", "sh", "-c", script], **as_user(ADA)) for _ in range(2)]
        for parent in parents:
            parent.expect("parent")
        later = self.queue()
        for parent in parents:
            parent.send_line()
        self.assertEqual([parent.finish() for parent in parents], [0, 0])
        self.gpu_of(later)


class Backfill(WaitingTest):
    def test_only_a_job_that_is_gone_in_time_fills_the_gap_and_it_cannot_extend(self):
        self.start_daemon(config="KillGrace=10min\n")
        holder = self.hold("--for", "1h", **as_user(ADA))
        large = self.queue("-n", "2", uid=BRIAN)
        large.expect(r"GPU 0 is leased to ada until .* left\); GPU 1 is ready, and held for you")
        long = self.queue("--for", "55min", uid=CLEO)
        long.expect("GPU 1 is ready, but held for brian, who is ahead in line and wants 2 GPUs")
        self.assertIn("- held for brian, who wants 2 GPUs", self.shown())
        short = self.ask("--for", "45min", uid=CLEO)
        short.expect("fills a gap")
        self.assertEqual(self.gpu_of(short), "1")
        self.restart_daemon(signal.SIGKILL)
        refusal = self.gpuvalet("extend", "--lease", self.unit(1)["leases"][0]["id"], "1min", status=os.EX_NOPERM)
        self.assertIn("cannot be extended", words(refusal.stderr))
        holder.finish(), short.finish()
        self.assertEqual(self.gpu_of(large), "0,1")

    def test_nothing_fills_a_gap_of_unknown_length(self):
        self.start_daemon()
        self.hold(**as_user(ADA))
        self.queue("-n", "2", uid=BRIAN).expect("leased to ada with no time limit")
        self.gpuvalet("run", "--for", "1s", "--wait", "0", "true", status=os.EX_TEMPFAIL, **as_user(CLEO))


class Order(WaitingTest):
    def stop(self, waiter):
        waiter.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, waiter.pid, os.WSTOPPED)

    def test_a_stopped_waiter_is_passed_over_and_keeps_its_place(self):
        self.start_daemon(self.tree(1))
        holder = self.hold()
        stopped, second, third = (self.queue(uid=uid) for uid in (ADA, BRIAN, CLEO))
        self.stop(stopped)
        holder.finish()
        self.gpu_of(second)
        self.assertRegex(self.shown(), "1. ada wants 1 GPU, waiting [^,]*, passed over while stopped")
        stopped.send_signal(signal.SIGCONT)
        stopped.expect("has kept its place")
        self.wait_status(lambda now: not now["waiting"][0]["stopped"])
        second.finish()
        self.gpu_of(stopped)
        self.assertEqual(self.line(), [third.pid])

    def test_no_gpu_is_held_for_a_stopped_waiter_and_the_holder_hears_of_the_next(self):
        self.start_daemon()
        holder = self.hold(**as_user(ADA))
        large = self.queue("-n", "2", uid=BRIAN)
        holder.expect(r"brian is waiting for 2 GPUs, and your lease \d+ has GPU 0\n")
        self.stop(large)
        self.assertEqual(self.gpu_of(self.ask(uid=CLEO)), "1")
        self.restart_daemon(signal.SIGKILL)
        holder.finish()
        self.gpu_of(self.ask("-g", "0", uid=CLEO))
        large.send_signal(signal.SIGCONT)
        self.wait_status(lambda now: not now["waiting"][0]["stopped"])

    def test_an_admin_moves_a_request_to_the_front_for_good(self):
        self.start_daemon(self.tree(1))
        holder = self.hold()
        waiters = [self.queue(uid=uid) for uid in (ADA, BRIAN, BRIAN)]
        ids = [lease["id"] for lease in self.status()["waiting"]]
        self.gpuvalet("promote", ids[2], status=os.EX_NOPERM, **as_user(BRIAN))
        self.assertIn("not waiting", self.gpuvalet("promote", self.unit(0)["leases"][0]["id"], status=os.EX_UNAVAILABLE).stderr)
        self.gpuvalet("promote", status=os.EX_USAGE)
        self.gpuvalet("promote", "--lease", ids[1])
        self.assertEqual(self.gpuvalet("promote", ids[2]).stdout, f"lease {ids[2]} of brian: first in line\n")
        waiters[2].expect("root has moved this request to the front")
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(self.line(), [waiter.pid for waiter in reversed(waiters)])
        holder.finish()
        self.gpu_of(waiters[2])


class Explanations(WaitingTest):
    def test_a_terminal_hears_of_progress_and_a_log_does_not(self):
        self.start_daemon(self.tree(1))
        holder = self.hold()
        ahead = [self.queue(uid=uid) for uid in (ADA, BRIAN)]
        logged = self.queue(uid=CLEO)
        terminal = Terminal(self, ["gpuvalet", "run", "true"])
        terminal.expect("place 4 in line")
        for waiter in ahead:
            waiter.terminate()
        terminal.expect("place 2 in line")
        holder.finish()
        self.gpu_of(logged)
        self.assertEqual(logged.output.count("in line"), 1)

    def test_a_limit_is_named_and_a_container_learns_no_names(self):
        self.start_daemon(config="[User ada]\nMaxGPUs=1\n")
        self.hold(**as_user(ADA))
        obstacle = "GPU 1 is ready, but ada has 1 GPU and may have 1 at once"
        self.queue().expect(obstacle)
        self.assertIn(obstacle, self.shown())
        self.assertIn("may have 1 GPU at once", self.attempt(as_user(ADA), "-n", "2", status=os.EX_NOPERM))
        self.queue("-n", "2", uid=CLEO)
        rootless = ["unshare", "--user", "--map-root-user"]
        contained = self.queue(uid=BRIAN, prefix=rootless)
        contained.expect("leased to another tenant.*held for another tenant")
        self.assertNotRegex(self.execute([*rootless, "gpuvalet", "status", "--json"], **as_user(BRIAN)).stdout, '"ada|ada |cleo')

    def test_status_summarises_a_long_line(self):
        self.start_daemon(self.tree(1))
        self.hold()
        for uid in [ADA] * 10 + [BRIAN]:
            self.ask(uid=uid)
        self.wait_status(lambda now: len(now["waiting"]) == 11)
        self.assertRegex(self.shown(), r" 5\. [^.]* and 6 more, which `gpuvalet status --all` lists: ")
        self.assertEqual(self.shown("--all").count(" wants "), 11)
