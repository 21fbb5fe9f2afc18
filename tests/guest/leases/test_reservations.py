"""Leases for all of a user's processes."""

import os
import pty
import signal

from tests.guest import harness
from tests.support.guest.tenants import GPU0, TenantTest
from tests.support.testkit import unit_of


def is_idle(status, gpu):
    return unit_of(status, gpu)["leases"][0]["idle_since_at"] is not None


class Reservations(TenantTest):
    def reserve(self, *arguments, user="tenant1"):
        self.addCleanup(self.gpuvalet, "release", "--force", user=user, status=None)
        return self.gpuvalet("reserve", *arguments, user=user)

    def terminal_of(self, user):
        """Returns a process whose output is what is written to a terminal of that user's."""
        reader, terminal = pty.openpty()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, terminal)
        os.fchown(terminal, harness.UIDS[user], -1)
        return self.spawn(["cat"], stdin=reader)

    def test_it_covers_every_process_of_its_user_and_their_slice(self):
        self.reserve("-g", "0")
        self.assertEqual([self.can_open(node, "tenant1") for node in ("/dev/kfd", *self.nodes)], [True, True, False])
        self.assertFalse(self.can_open(self.nodes[0], "tenant2"))
        # A rootless container runs under other uids, in its user's slice.
        in_slice = ["systemd-run", "--quiet", "--pipe", "--uid=nobody", "--slice=user-1001.slice", "gpu-holder"]
        self.execute([*in_slice, self.nodes[0]])
        self.execute([*in_slice, self.nodes[1]], status=1)
        self.reserve("-g", "1")
        self.gpuvalet("release", "0", user="tenant1")
        self.assertEqual([self.can_open(node, "tenant1") for node in ("/dev/kfd", *self.nodes)], [True, False, True])
        self.gpuvalet("release", user="tenant1")
        self.assertFalse(self.can_open("/dev/kfd", "tenant1"))

    def test_release_names_the_processes_and_wants_force(self):
        self.reserve("-g", "0")
        holder = self.holder(0, user="tenant1")
        bystander = self.spawn(["cat"], user="tenant1")
        refusal = self.gpuvalet("release", user="tenant1", status=os.EX_TEMPFAIL).stderr
        self.assertIn(f"gpu-holder (pid {holder.pid}, tenant1)", " ".join(refusal.split()))
        self.gpuvalet("release", "--lease", self.unit(0)["leases"][0]["id"], user="tenant2", status=os.EX_NOPERM)
        self.gpuvalet("release", "--force", user="tenant1")
        self.assertEqual((holder.finish(), bystander.finish()), (-signal.SIGTERM, 0))
        self.job_holding(0, user="tenant2")
        self.assert_cleaned_between(GPU0, "tenant1", "tenant2")

    def test_jobs_run_inside_it_and_leave_it_whole(self):
        self.reserve("-n", "2")
        holder = self.holder(0, user="tenant1")
        self.log.forget()
        jobs = [self.hold(user="tenant1")]
        # Only its cgroup tells the daemon that the inner job is the outer one's child.
        jobs.append(self.hold("--", "sh", "-c", 'env -u GPUVALET_LEASE gpuvalet run "$@"; exit', "sh", user="tenant1"))
        jobs.append(self.waiter(user="tenant1"))
        self.assertEqual([len(unit["leases"]) for unit in self.status()["gpus"]], [2, 3])
        self.assertEqual(jobs[0].finish(), 0)
        jobs[2].expect("granted")
        self.assertEqual(jobs[1].finish(), 0)
        self.wait_status(lambda now: [len(unit["leases"]) for unit in now["gpus"]] == [2, 1])
        self.assertEqual((holder.finish(), self.log.events("clean")), (0, []))
        self.gpuvalet("release", user="tenant1", status=os.EX_TEMPFAIL)
        self.gpuvalet("release", "--force", user="tenant1")
        self.assertEqual(jobs[2].finish(), -signal.SIGTERM)

    def test_its_user_is_warned_on_their_terminals_and_then_it_expires(self):
        terminal = self.terminal_of("tenant1")
        self.reserve("-g", "0", "--for", "2s")
        terminal.expect("your lease of GPU 0 ends in .*gpuvalet extend")
        terminal.expect("your reservation of GPU 0 has ended: its time ran out")
        self.assertFalse(self.can_open(self.nodes[0], "tenant1"))

    def test_an_idle_one_is_reclaimed_only_for_a_waiter_and_after_a_warning(self):
        self.reconfigure("[Daemon]\nReclaimIdle=500ms\n")
        terminal = self.terminal_of("tenant1")
        self.reserve("-g", "0")
        self.reserve("-g", "1")
        holder = self.holder(0, user="tenant1")
        self.wait_status(lambda now: is_idle(now, 0) and is_idle(now, 1))
        waiter = self.spawn(["gpuvalet", "run", "-g", "0", "--", "echo", "granted"], user="tenant2")
        terminal.expect("GPU 0 has been idle for .* another user waits")
        terminal.expect("GPU 0 has ended: it stood idle")
        waiter.expect("granted")
        self.assertEqual(holder.finish(), -signal.SIGTERM)
        self.assertEqual(self.unit(1)["leases"][0]["user"], "tenant1")


class BesideADisplay(TenantTest):
    machines = ("workstation",)

    def test_env_gives_the_reserved_gpu_s_place_among_those_that_open(self):
        # KFD lists GPU 2, then the open GPU 0, then GPU 1.
        for gpu, mask in ((1, "1"), (2, "0")):
            self.gpuvalet("reserve", "-g", gpu, user="tenant1")
            shown = self.execute('eval "$(gpuvalet env)"; echo "$ROCR_VISIBLE_DEVICES"', user="tenant1")
            self.gpuvalet("release", user="tenant1")
            self.assertEqual(shown.stdout, f"{mask}\n")
