"""Detached jobs, under the real systemd."""

import json
import pathlib

from tests.guest import harness
from tests.support import testkit

JOBS = pathlib.Path("/var/lib/gpuvalet/jobs")
# What a process has that a job must have alike.
TRAITS = ("grep -E '^(Umask|Uid|Gid|Groups|Cap...|NoNewPrivs|Cpus_allowed):' /proc/self/status; "
          "cat /proc/self/limits /proc/self/oom_score_adj /proc/self/loginuid; nice; ionice; pwd; "
          "printf %s \"$BIG\" | cksum; cut -d/ -f3 /proc/self/cgroup")


class Login:
    """A shell in a logind session."""

    def __init__(self, case, user):
        self.case = case
        self.shell = case.spawn(case.login(user, "exec bash"))

    def run(self, script, status=0):
        self.shell.send_line(f"{{ {script}\n}} </dev/null; echo \"<$?>\"")
        output, ended = self.shell.expect(r"(?s)(.*?)<(\d+)>\n").groups()
        self.case.assertEqual(int(ended), status, f"{script}\n{output}")
        return output

    def detach(self, arguments):
        return int(self.run(f"gpuvalet run --detach {arguments}"))


class Detach(harness.GuestTest):
    def jobs(self, *ids):
        return json.loads(self.gpuvalet("jobs", "--json", *ids).stdout)["jobs"]

    def ends(self, *ids):
        jobs = json.loads(self.gpuvalet("wait", "--json", *ids, status=None).stdout)["jobs"]
        return [(job["state"], job["exit_status"]) for job in jobs]

    def follow(self, job):
        return self.spawn(["gpuvalet", "logs", "-f", job])

    def test_a_job_is_like_its_submitter_and_outlives_the_login(self):
        blocker = self.hold("-g", "1", user="tenant1")
        alice = Login(self, "tenant1")
        own, other = harness.render_node(self.unit(1)), harness.render_node(self.unit(0))
        alice.run(f"mkdir -p 'a b'; cd 'a b'; cat >traits <<'E'\n{TRAITS}\nE\n"
                  "ulimit -n 99; ulimit -St 500; umask 027; renice -n 7 $$; ionice -c 3 -p $$; "
                  "echo 300 >/proc/self/oom_score_adj; export BIG=$(seq 15000) HIDDEN=hush")
        expected = alice.run("sh traits")
        job = alice.detach(f"-g 1 -- sh -c 'sh traits; true <{own} && ! true 2>&- <{other} && echo fenced >&2; "
                           "read x <gate; exit 3' hush")
        alice.run("mkfifo gate")
        self.assertEqual(alice.shell.finish(), 0)
        self.restart()
        self.assertEqual(self.jobs(job)[0]["state"], "waiting")

        log = self.follow(job)
        log.expect("waiting for job.*\n")
        blocker.finish()
        self.assertEqual(log.expect(r"(?s)(.*)fenced\n")[1], expected)
        self.assertNotIn("hush", self.systemctl("show", f"gpuvalet-detached-{job}").stdout)
        self.assertNotIn("hush", self.execute("journalctl --sync; journalctl -o export -n 300").stdout)
        self.assertNotIn("hush", self.gpuvalet("status", "--json", user="tenant2").stdout)
        for command in ("jobs", "logs", "wait", "cancel"):
            self.assertIn("you have no job", self.gpuvalet(command, job, user="tenant2", status=69).stderr)
        self.execute(["cat", self.jobs(job)[0]["log"]], user="tenant2", status=1)

        # It ends while the daemon is away.
        pid = self.unit(1)["leases"][0]["pid"]
        self.systemctl("stop", *harness.UNITS)
        pathlib.Path("/home/tenant1/a b/gate").write_text("\n")
        harness.wait_exit(pid)
        self.start_daemon()
        self.assertIn("exited with status 3", self.gpuvalet("wait", job, user="tenant1", status=3).stderr)
        self.assertEqual(log.finish(), 0)
        self.assertEqual([path.name for path in JOBS.glob(f"{job}.*")], [])
        self.assertRegex(self.gpuvalet("history", "--json").stdout, "sh traits")

    def test_a_confined_caller_is_refused(self):
        alice = Login(self, "tenant1")
        submit = "gpuvalet run --detach true"
        self.assertIn("container", alice.run(f"unshare -c {submit}", 77))
        self.assertIn("no_new_privs", alice.run(f"setpriv --no-new-privs {submit}", 77))
        self.assertIn("batch job or a service", self.execute(submit, user="tenant1", status=77).stderr)
        self.assertIn("network namespace", self.execute(f"unshare -n {submit}", status=77).stderr)
        self.assertIn("capabilities", self.execute(f"setpriv --bounding-set=-net_raw {submit}", status=77).stderr)
        self.assertIn("seccomp", self.execute(f"systemd-run -qP -p SystemCallFilter=~@swap {submit}", status=77).stderr)
        self.systemctl("set-property", "--runtime", alice.run("cut -d/ -f4 /proc/self/cgroup").strip(), "TasksMax=50")
        self.assertIn("pids.max", alice.run(submit, 77))

    def test_jobs_that_end_early_or_never_run(self):
        blocker = self.hold("-g", "0", user="tenant1")
        self.execute("groupadd lab && gpasswd -a tenant2 lab")
        self.addCleanup(self.execute, "groupdel lab")
        alice, bob = Login(self, "tenant1"), Login(self, "tenant2")
        ousted = bob.detach("-g 0 true")
        self.execute("gpasswd -d tenant2 lab")
        alice.run("mkdir gone; cd gone")
        homeless = alice.detach("-g 0 true")
        alice.run("cd; rmdir gone")
        expiring = alice.detach("-g 0 --for 1s sleep 100")
        running = alice.detach("-g 1 -- sh -c 'sleep 100 & echo $!; wait'")
        queued = alice.detach("-g 1 --target gfx942 true")
        alice.run("gpuvalet run --detach --target gfx1100 true", status=69)
        blocker.finish()
        self.assertEqual(self.ends(ousted, homeless, expiring), [("failed", 69), ("failed", 69), ("interrupted", 143)])
        self.assertRegex(self.gpuvalet("jobs").stdout, r"(?s)out of a group.*directory has gone.*its time ran out")

        child = int(self.follow(running).expect(r"^(\d+)\n")[1])
        self.assertEqual(alice.run("gpuvalet cancel --all"), "Cancelled 2 jobs.\n")
        harness.wait_exit(child)
        self.assertEqual(self.ends(running, queued), [("cancelled", 143), ("cancelled", None)])

    @testkit.last
    def test_a_reboot_interrupts_a_running_job_and_keeps_a_waiting_one(self):
        own, other = harness.render_node(self.unit(0)), harness.render_node(self.unit(1))
        running = int(self.gpuvalet("run", "--detach", "-g", "0", "sh", "-c", "echo up; exec sleep 100").stdout)
        waiting = int(self.gpuvalet("run", "--detach", "-g", "0", "sh", "-c", f"true <{own} && ! true <{other}").stdout)
        self.follow(running).expect("^up")
        self.spoil()
        self.systemctl("stop", *harness.UNITS, f"gpuvalet-detached-{running}")
        harness.STATE.unlink()
        self.start_daemon()
        self.assertEqual(self.ends(running, waiting), [("interrupted", None), ("done", 0)])
        self.assertEqual(self.execute("systemctl list-units --all --no-legend 'gpuvalet-detached-*'").stdout, "")
