"""The daemon fails closed and stays up, whatever the host does."""

import contextlib
import os
import pathlib
import select
import signal
import socket

from tests.guest import harness
from tests.support import testkit, wire
from tests.support.guest.tenants import GPU1, TenantTest, is_running

CGROUPS = pathlib.Path("/sys/fs/cgroup")
SOCKET = "/run/gpuvalet/socket"
TASKS = CGROUPS / "gpuvalet.helpers/tasks"


def helpers():
    return set((TASKS / "cgroup.procs").read_text().split())


def kill_idle_helpers():
    """Returns when they have gone."""
    doomed = []
    for pid in helpers():
        with contextlib.suppress(ProcessLookupError):
            doomed.append(os.pidfd_open(int(pid)))
    (TASKS / "cgroup.kill").write_text("1")
    for pidfd in doomed:
        select.select([pidfd], [], [], harness.TIMEOUT)
        os.close(pidfd)


# For each line, it asks for a native lease of that GPU without waiting.
ASKS_AGAIN = """
import ctypes, sys
library, request, lease = ctypes.CDLL("libgpuvalet.so.0"), ctypes.c_void_p(), ctypes.c_void_p()
for line in sys.stdin:
    assert library.gpuvalet_request_new(ctypes.byref(request)) == 0
    assert library.gpuvalet_request_set_gpus(request, line.strip().encode()) == 0
    assert library.gpuvalet_lease_start(1, request, ctypes.byref(lease)) == 0
    print("asked", flush=True)
"""


class Helpers(TenantTest):
    def test_a_hand_over_needs_no_new_process_and_idle_helpers_hold_no_gpu(self):
        for user in "tenant1", "tenant2":
            self.gpuvalet("run", "-g", "1", "--", "true", user=user)
        job = self.job_holding(1)
        (TASKS.parent / "cgroup.subtree_control").write_text("+pids")
        self.addCleanup((TASKS / "pids.max").write_text, "max")
        (TASKS / "pids.max").write_text("0")
        job.finish()
        self.job_holding(1, user="tenant2")
        self.assert_cleaned_between(GPU1, "tenant1", "tenant2")
        (TASKS / "pids.max").write_text("max")
        self.end_tenants()
        self.wait_state(1, "ready")
        self.assertTrue(helpers())
        self.assertFalse(helpers() & set(os.listdir("/sys/class/kfd/kfd/proc")))
        for pid in helpers():
            with contextlib.suppress(FileNotFoundError):
                self.assertNotIn("/dev/dri", pathlib.Path(f"/proc/{pid}/maps").read_text())


class Cgroups(TenantTest):
    def cgroup(self, path):
        path.mkdir()
        self.addCleanup(path.rmdir)
        self.addCleanup(self.wait_state, 0, "ready")
        self.addCleanup(self.end_tenants)
        os.chown(path, harness.UIDS["tenant1"], -1)
        return path

    def start_in(self, cgroup, *command):
        shell = self.spawn(["sh", "-c", 'read -r _; exec "$@"', "sh", *command], user="tenant1")
        (cgroup / "cgroup.procs").write_text(str(shell.pid))
        shell.send_line()
        return shell

    def test_a_job_stays_below_its_caller_and_in_a_cgroup_of_its_own(self):
        box = self.cgroup(CGROUPS / "box")
        show = ("gpuvalet", "run", "-g", "0", "--", "cat", "/proc/self/cgroup")
        lease = int(self.start_in(self.cgroup(box / ".. "), *show).expect(r"^0::/box/\.\. /gpuvalet-job-(\d+)\n")[1])
        stranger = self.start_in(self.cgroup(box / f"gpuvalet-job-{lease + 1}"), "cat")
        refused = self.start_in(box, *show)
        self.assertEqual(refused.finish(), os.EX_UNAVAILABLE)
        self.assertIn("in use", refused.output)
        self.start_in(self.cgroup(box / f"gpuvalet-job-{lease + 2}"), *show).expect(f"(/gpuvalet-job-{lease + 2}){{2}}\n")
        self.assertEqual(stranger.finish(), 0)


class NextLease(TenantTest):
    def test_it_begins_when_the_process_has_left_its_last_lease_s_cgroup(self):
        """Inside a reservation no GPU is handed over, so the second lease has nothing else to wait for."""
        self.gpuvalet("reserve", "-g", "0,1", user="tenant1")
        home = pathlib.Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")
        process = self.spawn(["python3", "-c", ASKS_AGAIN], user="tenant1")
        process.send_line("0")
        process.expect("^asked")
        [first] = self.wait_active(0)
        kill_idle_helpers()
        self.addCleanup((TASKS / "cgroup.freeze").write_text, "0")
        (TASKS / "cgroup.freeze").write_text("1")
        admin = self.enterContext(wire.Connection(SOCKET))
        admin.send(wire.request(admin={"verb": "REVOKE", "lease": first["id"]}))
        ending = self.helpers_once_started()
        process.send_line("1")
        process.expect("^asked")
        self.assertEqual(self.helpers_once_started(), ending)

        (TASKS / "cgroup.freeze").write_text("0")
        [second] = self.wait_active(1)
        self.assertEqual(pathlib.Path(f"/proc/{process.pid}/cgroup").read_text(), f"0::{home}/gpuvalet-job-{second['id']}\n")
        self.assertFalse(pathlib.Path(f"{CGROUPS}{home}/gpuvalet-job-{first['id']}").exists())

    @staticmethod
    def helpers_once_started():
        """By the time that it answers a newcomer, the daemon has acted on the requests before."""
        wire.Connection(SOCKET).close()
        return helpers()

    def wait_active(self, gpu):
        def leases(status):
            return [lease for lease in status["gpus"][gpu]["leases"]
                    if (lease["kind"], lease["state"]) == ("process", "active")]
        return leases(self.wait_status(leases))


class Holders(TenantTest):
    def test_a_holder_is_found_through_any_of_its_threads(self):
        for step in ("main-exits", "own-files"):
            with self.subTest(step):
                self.gpuvalet("reserve", "-g", "0", user="tenant1")
                holder = self.holder(0, step, user="tenant1")
                self.gpuvalet("revoke", "0")
                self.assertEqual(holder.wait(harness.TIMEOUT), -signal.SIGTERM)
                self.wait_state(0, "ready")

    def test_revoke_returns_when_the_job_is_gone_however_many_wait(self):
        self.reconfigure("[Daemon]\nKillGrace=1h\n")
        job = self.job_holding(0, "deaf")
        lease = self.unit(0)["leases"][0]["id"]
        waiters = []
        for body in ({"admin": {"verb": "REVOKE", "lease": lease}}, {"release": {"lease": lease}},
                     {"admin": {"verb": "REVOKE", "gpus": ["0"]}}):
            waiters.append(self.enterContext(wire.Connection(SOCKET)))
            waiters[-1].send(wire.request(**body))
            self.assertEqual(self.unit(0)["state"], "draining")
        self.assertEqual(select.select(waiters, [], [], 0)[0], [])
        job.kill()
        self.assertEqual([b"revoked" in waiter.recv(1 << 16) for waiter in waiters][::2], [True, True])

    @testkit.slow
    def test_without_the_host_s_debugfs_the_daemon_has_its_own_and_without_any_it_hands_nothing_over(self):
        self.execute(["umount", "/sys/kernel/debug"])
        self.addCleanup(self.execute, ["mount", "-t", "debugfs", "debugfs", "/sys/kernel/debug"])
        self.restart()
        ours, theirs = map(self.enterContext, socket.socketpair())
        self.job_holding(0, f"park={theirs.fileno()}", pass_fds=[theirs.fileno()]).finish()
        self.wait_reason(0, "parked in a socket")
        inside = ["nsenter", "--mount", f"--target={self.daemon_pid()}"]
        self.execute([*inside, "mount", "-t", "tmpfs", "nothing", "/sys/kernel/debug"])
        ours.close()
        self.assertEqual(self.wait_reason(0, "debugfs")["state"], "occupied")
        self.execute([*inside, "umount", "/sys/kernel/debug"])
        self.gpuvalet("clean", "0")


class Shortages(TenantTest):
    def test_a_lease_that_ends_while_nothing_can_fork_is_ended_afterwards(self):
        job = self.spawn(["gpuvalet", "run", "-g", "0", "--", "sh", "-c", "sleep 999 & echo $!; read -r _"], user="tenant1")
        child = int(job.read_line())
        (TASKS.parent / "cgroup.subtree_control").write_text("+pids")
        self.addCleanup((TASKS / "pids.max").write_text, "max")
        (TASKS / "pids.max").write_text("0")
        kill_idle_helpers()
        job.send_line()
        self.wait_journal("cannot start a helper process for ending the lease")
        (TASKS / "pids.max").write_text("max")
        self.wait_state(0, "ready")
        self.assertFalse(is_running(child))

    def test_a_clean_whose_helper_is_killed_is_done_again(self):
        job = self.job_holding(1)
        self.log.fault(GPU1, "cleaner_hang")
        since = self.log.mark()
        job.finish()
        self.log.wait("clean_start", after=since, pci=GPU1)
        for pid in self.daemon_pid(), min(helpers(), key=int):
            self.assertEqual(pathlib.Path(f"/proc/{pid}/oom_score_adj").read_text(), "-1000\n")
        (TASKS / "cgroup.kill").write_text("1")
        self.clear_faults()
        self.wait_journal("the helper process for cleaning died")
        self.job_holding(1, user="tenant2")
        self.assert_cleaned_between(GPU1, "tenant1", "tenant2")

    def test_leases_expire_while_the_journal_reads_nothing_and_it_hears_of_them_later(self):
        journald = int(self.systemctl("show", "--value", "--property=MainPID", "systemd-journald").stdout)
        os.kill(journald, signal.SIGSTOP)
        try:
            with contextlib.suppress(BlockingIOError):
                while True:
                    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as filler:
                        filler.sendto(b"", "/run/systemd/journal/socket")
            self.gpuvalet("reserve", "-g", "0", "--for", "1s", user="tenant3")
            self.wait_state(0, "ready")
            self.assertFalse(self.can_open(self.nodes[0], "tenant3"))
        finally:
            os.kill(journald, signal.SIGCONT)
        self.wait_journal("its time ran out")
