"""Kubernetes leases, through the library. Without a gate a cgroup is any number, and is never removed."""

import csv
import errno
import json
import os
import signal
import socket
import time

from tests.native import clients
from tests.support import paths, schema
from tests.support.lease_driver import CONTAINER, NATIVE
from tests.support.pods import Plugin
from tests.support.testkit import TIMEOUT

CLUSTER = "Scheduler=yes\n"
HOUR = 3600 * 1000
LONGEST = "n" * 63 + "/" + "p" * 253


class PodTest(clients.ClientTest):
    def plugin(self):
        plugin = Plugin(self, paths.built("lease-driver"))
        self.addCleanup(lambda: plugin.process.poll() is None and self.assertEqual(plugin.process.finish(), 0))
        return plugin

    def start_cluster(self, tree=None):
        self.start_daemon(tree, CLUSTER)
        return self.plugin()

    def lease_on(self, gpu):
        (lease,) = self.unit(gpu)["leases"]
        return lease

    def assert_fails(self, plugin, result, number, words):
        self.assertEqual(result, -number, plugin.error)
        self.assertIn(words, plugin.error)

    def history(self, *options):
        return json.loads(self.gpuvalet("history", "--json", *options).stdout)


class Leases(PodTest):
    def test_only_pods_get_the_clusters_gpus_and_they_get_no_others(self):
        self.start_daemon()
        self.configure(f"[GPU {self.unit(0)['pci']}]\n{CLUSTER}")
        self.gpuvalet("reload")
        plugin, other = self.plugin(), self.plugin()
        self.assertEqual([gpu["scheduled"] for gpu in plugin.gpus().values()], ["1", "0"])
        self.assert_fails(plugin, plugin.ask("a/web", 10, "1"), errno.EACCES, "give it Scheduler=yes")
        other.must("gpus", 0)
        self.assert_fails(other, other.call("start", NATIVE), errno.EACCES, "in a pod's resources")
        other.must("key", "box")
        other.must("container", os.getpid())
        self.assert_fails(other, other.call("start", CONTAINER), errno.EACCES, "Scheduler=yes")

        lease = plugin.lease("a/web", 10)
        expected = {"id": lease, "kind": "pod", "user": "namespace:a", "uid": None, "pid": None, "expires_at": None,
                    "namespace": "a", "pod": "web", "claim": None, "pods": ["web"]}
        self.assertEqual({name: self.lease_on(0)[name] for name in expected}, expected)
        self.assertIn("a/web since", self.gpuvalet("status").stdout)

    def test_a_wrong_request_is_refused_and_changes_nothing(self):
        plugin = self.start_cluster()
        plugin.lease("a/web", 10)
        plugin.lease("a/one", 11, "1", claim="shared")
        before = [self.lease_on(gpu)["pods"] for gpu in (0, 1)]
        for words, arguments, options in (
                ("of other GPUs", ("a/web", 10, "0,1"), {}),
                ("only through a claim", ("a/web", 12), {}),
                ("a pod without a claim", ("a/web", 10), {"claim": "c", "key": "uid-web"}),
                ("is for claim shared", ("a/two", 12, "1"), {"key": "uid-shared"}),
                ("another namespace's", ("b/two", 12, "1"), {"claim": "shared"}),
                ("no name of a namespace", ("n" + LONGEST, 12), {}),
                ("no name of a pod", (LONGEST + "p", 12), {}),
                ("no name of a pod", ("a/b/\x1b[2J", 12), {}),
                ("no name of a claim", ("a/two", 12), {"claim": "Big"})):
            self.assert_fails(plugin, plugin.ask(*arguments, **options), errno.EINVAL, words)
        behalf = {"key": "k", "kubernetes": {"kube_namespace": "a", "name": "b", "uid": "c"}}
        for words, fields in (("as its key", {"gpus": ["0"]}), ("name its GPUs", {"behalf": behalf}),
                              ("namespace, name and UID", {"gpus": ["0"], "behalf": {"key": "k"}}),
                              ("cannot be a shared one", {"gpus": ["0"], "behalf": behalf, "shared": True})):
            self.assert_refused(self.connect().acquire(kind="KIND_POD", **fields), "INVALID", words)
        self.assertEqual([self.lease_on(gpu)["pods"] for gpu in (0, 1)], before)

    @clients.needs_root
    def test_a_user_can_neither_take_nor_join_nor_end_one_nor_read_its_past(self):
        lease = self.start_cluster().lease("a/one", 10, claim="shared")
        behalf = {"key": "uid-shared", "cgroup": 11,
                  "kubernetes": {"kube_namespace": "a", "name": "two", "uid": "u", "claim": "shared"}}
        user = self.connect(clients.ADA)
        self.assert_refused(user.acquire(kind="KIND_POD", gpus=["0"], behalf=behalf), "DENIED", "only root")
        self.assert_refused(user.call(release={"key": "uid-shared"}), "NOT_FOUND", "has no lease")
        self.assert_refused(user.call(release={"lease": lease}), "DENIED", "a/one's")
        self.assert_refused(user.call(receipt={"lease": lease}), "DENIED", "not yours")
        self.assertEqual(self.lease_on(0)["pods"], ["one"])

    def test_it_waits_while_its_asker_stays_and_is_told_of_no_other_tenant(self):
        first, second = self.start_cluster(), self.plugin()
        first.lease("a/web", 10)
        self.assertEqual(second.ask("b/job", 11), 0)
        second.must("detach")
        self.wait_status(lambda now: not now["waiting"])

        second.ask("b/job", 0, claim="big")
        first.must("release-key", "uid-big")
        self.assertEqual(second.call("wait", -1), -errno.ECANCELED)
        second.must("free")

        second.must("patience", 1)
        second.ask("b/job", 11)
        self.assert_fails(second, second.call("wait", -1), errno.EBUSY, "another tenant")
        second.must("free")

        second.must("patience", -1)
        second.ask("b/job", 11)
        self.restart_daemon(signal.SIGKILL)
        first.must("release-key", "uid-web")
        self.assertEqual(second.granted(), self.lease_on(0)["id"])

    def test_a_key_whose_lease_was_revoked_makes_a_new_one(self):
        plugin = self.start_cluster()
        first = plugin.lease("a/web", 10)
        self.assertEqual(plugin.lease("a/web", 10), first)
        self.gpuvalet("revoke", "0")
        self.assertGreater(plugin.lease("a/web", 10), first)

    def test_a_claim_keeps_256_pods_with_the_longest_names_through_a_kill(self):
        plugin = self.start_cluster()
        plugin.must("note", "x" * 200)
        claim, names = "c" * 253, [f"{LONGEST[:-3]}{number:03}" for number in range(257)]
        lease = plugin.lease(names[0], 0, claim=claim)
        self.assertEqual(plugin.gpus()["0"]["pod_count"], "0")
        self.assertEqual({plugin.lease(name, 100 + number, claim=claim) for number, name in enumerate(names[:256])},
                         {lease})
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(plugin.lease(names[5], 105, claim=claim), lease)
        self.assert_fails(plugin, plugin.ask(names[256], 999, claim=claim), errno.EBUSY, "has 256 pods")
        facts = plugin.gpus()["0"]
        self.assertEqual((facts["pod"], facts["claim"], facts["pod_count"]), (names[0], claim, "256"))
        self.assertIn("and 253 more", " ".join(self.gpuvalet("status").stdout.split()))

        self.gpuvalet("revoke", "0", "--reason", "r" * 200)
        self.wait_state(0, "ready")
        (past,) = self.history()["leases"]
        self.assertEqual([f"{past['namespace']}/{pod}" for pod in past["pods"]], names[:256])
        self.assertNotIn("cannot store", self.daemon_log())
        self.stop_daemon()
        self.assertNotIn(b"p" * 250, (self.state / "state").read_bytes(), "a pod's record is left")


class Reports(PodTest):
    def test_the_history_and_the_metrics_name_namespace_pod_and_claim(self):
        plugin = self.start_cluster()
        for pod in ("a/web", "b/web"):
            plugin.lease(pod, 10, key=pod)
            plugin.must("release-key", pod)
        for cgroup, pod in ((11, "a/one"), (12, "a/two"), (12, "a/two")):
            plugin.lease(pod, cgroup, "1", claim="shared")

        def leases(*options):
            return [(lease["namespace"], lease["claim"], lease["pods"]) for lease in self.history(*options)["leases"]]

        web_a, web_b, shared = ("a", None, ["web"]), ("b", None, ["web"]), ("a", "shared", ["one", "two"])
        self.assertEqual(leases(), [web_a, web_b, shared])
        self.assertEqual(leases("--namespace", "a"), [web_a, shared])
        self.assertEqual(leases("--user", "namespace:b"), [web_b])
        self.assertEqual(leases("--pod", "web"), [web_a, web_b])
        self.assertEqual(leases("--pod", "b/web"), [web_b])
        self.assertEqual(leases("--pod", "two"), [shared])
        self.assertEqual(leases("--user", "root"), [])
        self.assertIn("no lease of a namespace 'c'", self.gpuvalet("history", "--namespace", "c", status=64).stderr)
        self.assertEqual({(user["user"], user["uid"], user["leases"]) for user in self.history()["users"]},
                         {("namespace:a", None, 2), ("namespace:b", None, 1)})
        row = list(csv.DictReader(self.gpuvalet("history", "--csv").stdout.splitlines()))[-1]
        self.assertEqual([row[name] for name in ("user", "uid", "namespace", "claim", "pods")],
                         ["namespace:a", "", "a", "shared", "one two"])
        self.assertRegex(self.gpuvalet("history").stdout, r"claim: shared\n +pod: a/one\n +pod: a/two\n")
        self.assertEqual(self.daemon_log().count("pod a/two joined claim shared"), 1)

        metrics = self.gpuvalet("metrics").stdout
        self.assertRegex(metrics, r'gpu_leases\{gpu="1".*user="namespace:a",namespace="a",pod="one",claim="shared"\} 1')
        self.assertRegex(metrics, r'gpu_pod_info\{gpu="1".*namespace="a",claim="shared",pod="two"\} 1')

    def test_a_pod_that_joined_long_ago_is_found_in_a_later_period(self):
        def record(event, lease, pod, hours_ago):
            return json.dumps({"version": 1, "event": event, "at": now - hours_ago * HOUR, "boot": "earlier",
                               "lease": lease, "since_at": now - 50 * HOUR, "user": "namespace:a", "namespace": "a",
                               "pod": pod, "claim": "c", "gpus": [{"id": "0", "pci": "0000:01:00.0"}]}) + "\n"

        now = int(time.time() * 1000)
        (self.state / "history.1.jsonl").write_text(
            record("grant", 1, "one", 50) + record("grant", 2, "over", 50) + record("join", 2, "past", 49) +
            record("join", 1, "two", 48) + record("end", 2, "over", 47))
        (self.state / "history.jsonl").write_text(record("join", 1, "three", 2) + record("end", 1, "one", 1))
        self.start_daemon()
        deadline = time.monotonic() + TIMEOUT
        while not (self.state / "history.1.digest").exists():
            self.assertLess(time.monotonic(), deadline, "no digest was made")
            self.status()
        self.assertEqual([lease["pods"] for lease in self.history("--since", "5h", "--pod", "two")["leases"]],
                         [["one", "two", "three"]])
        self.assertNotIn("past", (self.state / "history.1.digest").read_text())

    def test_the_librarys_receipt_is_the_commands(self):
        plugin = self.start_cluster()
        lease = plugin.lease("a/web", 10, "0,1")
        receipt = plugin.receipt(lease)
        self.assertEqual(receipt, json.loads(self.gpuvalet("receipt", "--json", lease, status=1).stdout))
        self.assertEqual((receipt["lease"], [gpu["id"] for gpu in receipt["gpus"]]), (lease, ["0", "1"]))


class Watch(PodTest):
    def test_it_follows_pods_drains_and_the_daemons_absences(self):
        watcher = self.plugin()
        watcher.must("watch")
        self.assert_fails(watcher, watcher.call("watch-next"), errno.ECONNREFUSED, "systemctl status")
        plugin = self.start_cluster()
        watcher.watch_until("0", scheduled="1", partition="-1", partition_mode="SPX", pod="-", unavailable="-")
        plugin.lease("a/one", 0, claim="shared")
        watcher.watch_until("0", pod="a/one", claim="shared", pod_count="0", unavailable="-")
        plugin.lease("a/two", 11, claim="shared")
        watcher.watch_until("0", pod="a/one", pod_count="1")
        self.gpuvalet("drain", "0", "--reason", "a fan\x1b")
        self.assertIn("a fan\\x1b", watcher.watch_until("0", pod="a/one", unavailable="GPU 0")["0"]["unavailable"])
        self.assertEqual(plugin.lease("a/three", 12, claim="shared"), self.lease_on(0)["id"])
        plugin.must("release-key", "uid-shared")
        watcher.watch_until("0", pod="-", unavailable="GPU 0 is offline")

        self.stop_daemon(signal.SIGKILL)
        while (result := watcher.call("watch-next")) == 1:
            pass
        self.assertEqual(result, -errno.ECONNREFUSED)
        self.start_daemon(config=CLUSTER + "[GPU 0000:02:00.0]\nMode=open\n")
        watcher.watch_until("1", unavailable="GPU 1 takes no new tenant: it is not managed")

    def test_it_gives_a_partitions_facts(self):
        gpus = self.start_cluster(self.tree(1, partitions=8)).gpus()
        unit = self.unit("0.3")
        self.assertEqual([gpus["0.3"][name] for name in ("partition", "partition_mode", "numa_node")],
                         ["3", "CPX", str(unit["numa_node"])])

    def test_it_does_not_wait_for_the_rest_of_a_long_status(self):
        server = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        server.settimeout(TIMEOUT)
        server.bind(str(self.socket))
        server.listen()
        watcher = self.plugin()
        watcher.must("watch")
        self.assertEqual(watcher.call("watch-once"), 0)
        connection = self.enterContext(server.accept()[0])
        gpu = {"id": "7", "pci": "p", "mode": "MANAGED", "state": "READY", "cleaning": "NONE", "isolation": "OFF",
               "xgmi_hive": 42}
        status = schema.encode("wire.Reply", {"serial": 0, "status": {"gpus": [gpu]}})
        connection.send(b"\1" + status[:9])
        self.assertEqual(watcher.call("watch-once"), 0)
        connection.send(b"\0" + status[9:])
        self.assertEqual(watcher.gpus("watch-next")["7"]["xgmi_hive"], "42")
