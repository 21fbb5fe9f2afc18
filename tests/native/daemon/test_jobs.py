"""Detached jobs as a reboot leaves them. A daemon on a recorded tree starts none, so guest/leases/test_detach.py has
the rest."""

import json
import signal
import time

from tests.native import clients
from tests.native.clients import ADA, BRIAN, needs_root
from tests.support import schema

DONE = 3


@needs_root
class StoredJobs(clients.ClientTest):
    def store(self, number, uid=0, file="waiting", acquire=None, **more):
        folder = self.state / "jobs"
        folder.mkdir(exist_ok=True)
        request = schema.encode("wire.Acquire", {"kind": "KIND_JOB", **(acquire or {"gpus": ["0"]})})
        (folder / str(number)).write_bytes(schema.encode("stored.Job", {
            "id": number, "uid": uid, "groups": [uid], "token": number.to_bytes(16, "big"), "acquire": request,
            "command": f"train {number}\x1b", "log": str(self.directory / "job.log"),
            "submitted_at": int(time.time() * 1000), **more}))
        if file:
            (folder / f"{number}.{file}").touch()

    def files(self):
        return sorted(path.name for path in (self.state / "jobs").iterdir())

    def jobs(self, *ids):
        return json.loads(self.gpuvalet("jobs", "--json", *ids).stdout)["jobs"]

    def occupy_gpu_0(self, config=""):
        """Leaves the daemon stopped."""
        self.start_daemon(config=config)
        holder = self.hold("-g", "0")
        self.stop_daemon()
        return holder

    def test_a_thousand_wait_in_order_and_outlast_a_kill(self):
        self.occupy_gpu_0()
        for number in range(1, 1001):
            self.store(number)
        self.start_daemon()
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual([lease["job"] for lease in self.status()["waiting"]], list(range(1, 1001)))
        self.assertEqual([(job["id"], job["state"]) for job in self.jobs()], [(n, "waiting") for n in range(1, 1001)])
        self.assertLess(len(self.gpuvalet("status").stdout.splitlines()), 30)
        self.hold("-g", "1")  # MaxRequests= does not count them

        waiter = self.spawn(["gpuvalet", "wait", "7"])
        self.assertEqual(self.gpuvalet("cancel", "7", "7").stdout, "Cancelled job 7.\n")
        self.assertEqual((waiter.finish(), waiter.output), (69, "gpuvalet: job 7 was cancelled\n"))
        self.restart_daemon(signal.SIGKILL)
        self.assertRegex(self.gpuvalet("jobs", "7").stdout, r"\n7 +root +cancelled .* train 7\\x1b\n$")
        self.assertEqual(len(self.status()["waiting"]), 999)

    def test_ids_that_share_a_bucket_are_told_apart(self):
        ids = [1 + 4096 * n for n in range(3)]
        for number in ids:
            self.store(number, file=None, outcome=DONE, exit_status=0)
        self.start_daemon()
        root = self.connect(0)
        self.assertEqual([job["id"] for job in root.call(jobs={"ids": ids * 100})["jobs"]], ids * 100)
        self.assert_refused(root.call(jobs={"ids": [1 + 4096 * 3]}), "NOT_FOUND", "no job")

    def test_what_a_reboot_leaves(self):
        self.store(1, file="started", started_at=1000)
        self.store(2, file=None, started_at=1000, outcome=DONE, exit_status=0)
        self.store(3, acquire={"gpus": ["5"]})
        self.store(4, acquire={"gpus": ["5"], "wait_ms": 5}, submitted_at=1000)
        self.store(5)
        (self.state / "jobs/6").write_bytes(b"\xff")
        (self.state / "jobs/9.waiting").touch()
        (self.directory / "job.log").write_text("output\n")
        self.start_daemon()
        self.gpuvalet("wait", "2", "1", "4", "5", status=69)
        for job, (state, reason) in zip(self.jobs(), [
                ("interrupted", "went down"), ("done", "^$"), ("waiting", "no GPU"), ("failed", "no GPU"),
                ("failed", "need systemd")], strict=True):
            self.assertEqual(job["state"], state)
            self.assertRegex(job["reason"] or "", reason)
        self.assertIn("jobs/6", self.daemon_log())
        self.assertEqual(self.gpuvalet("logs", "-f", "2").stdout, "output\n")
        latest = self.gpuvalet("logs")
        self.assertEqual(latest.stdout, "output\n")
        self.assertEqual(latest.stderr, "gpuvalet: job 2, your latest to start: train 2\\x1b\n")
        self.assertEqual(self.gpuvalet("cancel", "--all").stdout, "Cancelled job 3.\n")
        self.assertEqual(self.files(), ["1", "2", "3", "4", "5", "6"])

    def test_wait_all_takes_the_jobs_that_have_not_ended(self):
        self.occupy_gpu_0()
        self.store(1, file=None, outcome=DONE, exit_status=0)
        self.store(2)
        self.store(3, ADA)
        self.start_daemon()
        waiter = self.spawn(["gpuvalet", "wait", "--all"])
        waiter.expect("waiting for 1 job\n")
        self.gpuvalet("cancel", "2")
        waiter.expect("job 2 was cancelled")
        self.assertEqual(waiter.finish(), 69)

    def test_limits(self):
        self.occupy_gpu_0("MaxJobs=2\n")
        for number in 1, 2:
            self.store(number, file=None, outcome=DONE, exit_status=0, ended_at=10 - number)
        for number in 3, 4:
            self.store(number)
        self.start_daemon()
        home = {"HOME": str(self.directory), "XDG_STATE_HOME": ""}
        self.assertIn("MaxJobs=", self.gpuvalet("run", "--detach", "true", env=home, status=75).stderr)
        self.gpuvalet("cancel", "3")
        self.assertEqual([job["id"] for job in self.jobs()], [1, 3, 4])
        self.assertIn("nohup", self.gpuvalet("run", "--detach", "true", env=home, status=69).stderr)
        self.assertIn("1M at most", self.gpuvalet("run", "--detach", "true", *["x" * 100000] * 11, env=home, status=64).stderr)

    def test_a_job_is_its_owners_alone(self):
        self.occupy_gpu_0()
        self.store(1, ADA)
        self.store(2, BRIAN, file=None, started_at=1000, outcome=DONE)
        self.start_daemon()
        brian = self.connect(BRIAN)
        self.assertEqual([job["id"] for job in brian.call(jobs={})["jobs"]], [2])
        self.assert_refused(brian.call(jobs={"ids": [1]}), "NOT_FOUND", "no job 1")
        self.assert_refused(brian.call(cancel={"ids": [1]}), "NOT_FOUND", "no job 1")
        self.assertNotIn("train", str(brian.call(status={})))
        self.assertIn("no jobs", self.gpuvalet("cancel", "--all").stdout)
        self.assertIn("no jobs", self.gpuvalet("wait", "--all").stderr)
        self.assertIn("no job with a log", self.gpuvalet("logs", status=69).stderr)

        # Root reads a log with no more rights than its owner.
        (self.directory / "job.log").touch(0o600)
        self.assertIn("Permission denied", self.gpuvalet("logs", "2", status=66).stderr)

        # A submission whose answer was lost.
        ada = self.connect(ADA)
        ada.call(upload={"piece": b"x"})
        again = {"acquire": {"kind": "KIND_JOB"}, "token": (1).to_bytes(16, "big"), "log_directory": "/"}
        self.assertEqual([job["id"] for job in ada.call(submit=again)["jobs"]], [1])
