"""Kubernetes leases on the real gate, with cgroups that are made by hand as the kubelet would make them."""

import contextlib
import errno
import itertools
import json
import os
import pathlib
import signal

from tests.guest import harness
from tests.support import testkit
from tests.support.guest.crashes import CrashTest, gate_rules
from tests.support.guest.tenants import GPU0, is_running, kfd_gpu_id
from tests.support.lease_driver import BATCH
from tests.support.pods import Plugin

PARENT = pathlib.Path("/sys/fs/cgroup/test-kubepods")
CLUSTER = "[Daemon]\nScheduler=yes\nKillGrace=100ms\n"
CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Pod:
    def __init__(self, name, user):
        self.name, self.user = name, user
        self.cgroup = PARENT / name.replace("/", "-")
        (self.cgroup / "container").mkdir(parents=True)
        self.id = self.cgroup.stat().st_ino

    def command(self, *words):
        """Runs in its container's cgroup, as its user."""
        user = ["setpriv", f"--reuid={harness.UIDS[self.user]}", "--regid=render", "--clear-groups"] if self.user else []
        return ["sh", "-c", 'echo 0 > "$0/container/cgroup.procs" && exec "$@"', self.cgroup, *user, *words]

    def remove(self):
        (self.cgroup / "container").rmdir()
        self.cgroup.rmdir()


class PodTest(CrashTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.remove_cgroups)
        self.reconfigure(CLUSTER)
        self.plugin = Plugin(self)

    @staticmethod
    def remove_cgroups():
        for directory, _, _ in os.walk(PARENT, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(directory)

    def pod(self, name):
        return Pod(name, next(self.users))

    def lease(self, pod, *arguments, **options):
        return self.plugin.lease(pod.name, pod.id, *arguments, **options)

    def opens(self, pod):
        """Which of the two GPUs and /dev/kfd a new container of the pod can open."""
        script = 'for node; do (: < "$node") 2>/dev/null && printf y || printf n; done'
        return self.execute(pod.command("sh", "-c", script, "sh", *self.nodes, "/dev/kfd")).stdout

    def holder_in(self, pod, gpu, *steps):
        return self.holding(pod.command("gpu-holder", self.nodes[gpu], *steps))


@testkit.slow
class Pods(PodTest):
    def test_a_pod_keeps_its_gpu_until_its_cgroup_goes_and_the_next_gets_it_clean(self):
        first, second, third = self.pod("a/web"), self.pod("b/job"), self.pod("c/gone")
        self.assertEqual(self.plugin.ask(first.name, 0), -errno.EINVAL)
        self.assertEqual(self.plugin.ask(first.name, PARENT.parent.stat().st_ino), -errno.EINVAL)
        lease = self.lease(first)
        self.assertEqual((self.opens(first), self.opens(second)), ("yny", "nnn"))
        since = self.log.mark()
        for _ in range(2):
            self.holder_in(first, 0, "kfd").finish()
        self.assertEqual((self.unit(0)["leases"][0]["id"], self.log.events("clean", after=since)), (lease, []))

        self.plugin.ask(third.name, third.id)
        third.remove()
        self.assertEqual(self.plugin.call("wait", -1), -errno.ECANCELED)
        self.plugin.must("free")

        self.plugin.ask(second.name, second.id)
        first.remove()
        self.plugin.granted()
        self.holder_in(second, 0).finish()
        self.assert_cleaned_between(GPU0, first.user, second.user)

        self.plugin.must("key", "job 7")
        self.plugin.must("gpus", 1)
        job = self.pod("slurm/job")
        self.plugin.must("batch-job", harness.UIDS["tenant1"], job.id)
        self.plugin.must("acquire", BATCH)
        self.plugin.must("detach")
        job.remove()
        self.wait_state(1, "ready")

        self.systemctl("stop", "gpuvalet.socket", "gpuvalet.service")
        second.remove()
        self.systemctl("start", "gpuvalet.socket", "gpuvalet.service")
        self.assert_nothing_is_left()
        entries = [entry for entry in self.journal() if entry.get("GPUVALET_LEASE") == str(lease)]
        self.assertEqual({(entry["GPUVALET_USER"], entry["GPUVALET_NAMESPACE"], entry["GPUVALET_POD"],
                           entry.get("GPUVALET_UID")) for entry in entries}, {("namespace:a", "a", "web", None)})

    def test_pods_share_a_claim_and_one_has_a_second_lease(self):
        one, two, three = self.pod("a/one"), self.pod("a/two"), Pod("a/three", None)
        claim = self.plugin.lease(one.name, 0, claim="shared")
        self.assertEqual(self.opens(one), "nnn")
        self.assertEqual([self.lease(pod, claim="shared") for pod in (one, two, three)], [claim] * 3)
        self.lease(one, "1")
        self.kill_daemon()
        self.assertEqual([self.opens(pod) for pod in (one, two, three)], ["yyy", "yny", "yny"])

        doomed = [self.holder_in(one, 0, "deaf"), self.holder_in(two, 0)]
        spared = self.holder_in(one, 1)
        self.assertEqual({(process["pid"], process["user"], process["pod"]) for process in self.unit(0)["processes"]},
                         {(doomed[0].holder, "namespace:a", "one"), (doomed[1].holder, "namespace:a", "two")})
        self.plugin.must("watch")
        self.plugin.watch_until("0", pod_count="3")
        rules = len(gate_rules())
        three.remove()
        self.plugin.watch_until("0", pod_count="2")
        self.assertEqual(rules - len(gate_rules()), 3)  # its render node, /dev/kfd and its confinement

        self.plugin.must("release-key", "uid-shared")
        self.assertEqual([process.finish() for process in doomed], [-signal.SIGKILL, -signal.SIGTERM])
        self.wait_state(0, "ready")
        self.assertTrue(is_running(spared.holder))
        self.assertEqual((self.opens(one), self.opens(two)), ("nyy", "nnn"))
        spared.finish()
        one.remove()
        self.assert_nothing_is_left()
        self.assertEqual([(entry["GPUVALET_POD"], entry["GPUVALET_CLAIM"]) for entry in self.journal()
                          if "joined claim" in entry["MESSAGE"]], [(name, "shared") for name in ("one", "two", "three")])

    def test_a_pod_with_the_socket_reads_its_own_receipt_and_nothing_else(self):
        own, other = Pod("a/own", None), self.pod("secret/other")
        lease, others = self.lease(own), self.lease(other, "1", claim="hidden")
        inside = Plugin(self, own.command(*CONTAINER, "lease-driver"))
        self.assertEqual(inside.receipt(), json.loads(self.gpuvalet("receipt", "--json", lease).stdout))
        self.assertEqual(inside.call("receipt", others), -errno.EACCES)
        self.assertEqual([(gpu["pod"], gpu["claim"]) for gpu in inside.gpus().values()], [("-", "-")] * 2)
        for key in ("uid-own", "uid-hidden"):
            self.assertEqual(inside.call("release-key", key), -errno.ENOENT)
        self.assertEqual(inside.ask("secret/own", own.id, "1", claim="hidden"), -errno.EACCES)
        inside.process.finish()
        script = f"gpuvalet status --json; gpuvalet metrics; gpuvalet history; gpuvalet release --lease {others}"
        seen = self.execute(own.command(*CONTAINER, "sh", "-c", f"exec 2>&1; {script}"), status=os.EX_NOPERM).stdout
        self.assertIn("another tenant", seen)
        self.assertNotRegex(seen, r"secret|hidden")
        own.remove()
        self.plugin.must("release-key", "uid-hidden")
        self.assert_nothing_is_left()

    def test_a_watch_sees_a_partition_switch_and_a_stranger_on_a_gpu(self):
        self.plugin.must("watch")
        self.plugin.watch_until("1", partition_mode="SPX", unavailable="-")
        self.gpuvalet("partition", "1", "DPX")
        self.plugin.watch_until("1.1", partition="1", partition_mode="DPX", scheduled="1", unavailable="-")
        neighbour = self.pod("a/neighbour")
        self.lease(neighbour, "1.0")
        self.plugin.watch_until("1.1", unavailable="GPU 1.1 takes no new tenant: another partition")
        neighbour.remove()
        self.plugin.watch_until("1.1", unavailable="-")
        self.gpuvalet("partition", "1", "SPX", "--wait", "forever")
        self.plugin.watch_until("1", partition="-1", partition_mode="SPX", unavailable="-")
        stranger = self.holder(0, f"queue={kfd_gpu_id(self.unit(0))}")
        self.status()
        self.plugin.watch_until("0", unavailable="GPU 0 is occupied")
        stranger.finish()
        self.plugin.watch_until("0", unavailable="-")


@testkit.slow
class EveryStep(PodTest):
    def test_of_a_pod_that_joins_a_claim_asks_for_a_lease_of_its_own_and_is_removed(self):
        """test_crash.py has the steps of a grant and a hand-over, which are the same for every kind of lease."""
        numbers = itertools.count()
        first = self.pod("a/first")
        claim, rules = self.lease(first, claim="shared"), gate_rules()

        def scenario(kill_window):
            pod = Pod(f"a/next{next(numbers)}", first.user)
            with kill_window:
                self.assertEqual((self.lease(pod, claim="shared"), self.opens(pod)), (claim, "yny"))
                self.assertEqual(self.plugin.ask(pod.name, pod.id), 0, self.plugin.error)
                pod.remove()
                self.wait_status(lambda now: not now["waiting"] and now["gpus"][0]["leases"][0]["pods"] == ["first"])
            self.plugin.must("detach")
            self.assertEqual(gate_rules(), rules)

        self.at_every_step(scenario, at_least=5)
        self.assertEqual(self.opens(first), "yny")
        self.plugin.must("release-key", "uid-shared")
        self.assert_nothing_is_left()
