"""The hook with which a claim's container takes a new lease after a revoke."""

import json
import os
import signal
import subprocess
import time
import unittest

from tests.native import kubelet
from tests.native.kubelet import GPU1
from tests.support import testkit
from tests.support.kubernetes import api

ONE = 'gpu.id == "1"'
needs_mounts = unittest.skipIf(subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode,
                               "it needs a mount namespace")


class Hook(kubelet.ClusterTest):
    def revoked_claim(self, *options):
        self.start_daemon(config=kubelet.SCHEDULED)
        self.start_plugin(*options)
        (claim,) = claims = self.schedule("train", api.claim("mine", ONE))
        self.prepare(claims)
        self.gpuvalet("revoke", "1")
        self.wait_state(1, "ready")
        return claim

    def start_hook(self, claim, *options):
        """For a container of the pod `train`. In a mount namespace of its own, the hook finds this process in that pod."""
        (hook,) = self.spec(claim)["containerEdits"]["hooks"]
        cgroup, state = self.directory / "cgroup", self.directory / "container"
        cgroup.write_text(f"0::/kubepods/besteffort/pod{self.api.get('Pod', self.namespace, 'train')['metadata']['uid']}/main\n")
        state.write_text(json.dumps({"pid": os.getpid()}))
        script = f'mount --bind "$0" /proc/{os.getpid()}/cgroup && exec "$@" <{state}'
        return self.spawn(["unshare", "--mount", "sh", "-c", script, cgroup, hook["path"], *hook["args"][1:], *options])

    def hook_failure(self, claim):
        hook = self.start_hook(claim)
        self.assertEqual(hook.finish(), os.EX_UNAVAILABLE, hook.output)
        return hook.output

    def wait_refusal(self):
        deadline = time.monotonic() + testkit.TIMEOUT
        while "is offline" not in self.daemon_log():  # no event tells of it
            self.assertLess(time.monotonic(), deadline)
            self.status()

    def hook_behind_a_drain(self):
        claim = self.revoked_claim()
        self.gpuvalet("drain", "1")
        hook = self.start_hook(claim)
        self.wait_refusal()
        return claim, hook

    @needs_mounts
    def test_the_hook_waits_out_a_drain_and_a_restart_of_the_daemon(self):
        claim, hook = self.hook_behind_a_drain()
        self.restart_daemon(signal.SIGKILL)
        self.gpuvalet("resume", "1")
        self.assertEqual(hook.finish(), 0, hook.output)
        self.assertEqual(self.leases()["1"]["claim"], "mine")

        # A drain lets a lease go on, and so lets its containers start.
        self.gpuvalet("drain", "1")
        self.assertEqual(self.start_hook(claim).finish(), 0)

    @needs_mounts
    def test_a_hook_that_waits_does_not_lease_a_claim_that_is_unprepared_meanwhile(self):
        claim, hook = self.hook_behind_a_drain()
        self.unprepare([claim])
        self.gpuvalet("resume", "1")
        self.assertEqual(hook.finish(), os.EX_UNAVAILABLE)
        self.assertIn("not prepared", hook.output)
        self.assertEqual((self.leases(), self.status()["waiting"]), ({}, []))

    @needs_mounts
    def test_a_hook_that_runs_out_of_time_names_the_cause_and_nobody(self):
        claim = self.revoked_claim("--hook-timeout=1s")
        self.gpuvalet("drain", "1")
        self.assertIn("GPU 1 is offline", self.hook_failure(claim))
        self.gpuvalet("resume", "1")

        self.assign(self.admit("bob", "counting"), GPU1)
        self.call("PreStartContainer", ids=[GPU1])
        message = self.hook_failure(claim)
        self.assertIn("cannot start until another pod that has GPU 1 as amd.com/gpu has ended", message)
        self.assertNotRegex(message, "bob|counting")
        self.wait_in_line(0)

        hook = self.start_hook(claim, "--hook-timeout=3s")
        self.wait_in_line()
        self.gpuvalet("drain", "1")
        self.assertEqual(hook.finish(), os.EX_UNAVAILABLE)
        self.assertIn("until GPU 1 is back in service", hook.output)
        self.gpuvalet("resume", "1")

        hook = self.start_hook(claim, "--hook-timeout=100s")
        self.wait_in_line()
        self.gpuvalet("revoke", "1")
        self.assertEqual((hook.finish(), self.leases()["1"]["claim"]), (0, "mine"))

    @needs_mounts
    @testkit.slow
    def test_a_hook_gives_up_on_a_daemon_that_hangs_before_the_runtime_would(self):
        claim = self.revoked_claim("--hook-timeout=1s")
        self.daemon.send_signal(signal.SIGSTOP)
        self.addCleanup(self.daemon.send_signal, signal.SIGCONT)
        began = time.monotonic()
        self.assertIn("gpuvaletd does not answer", self.hook_failure(claim))
        self.assertLess(time.monotonic() - began, 20)
