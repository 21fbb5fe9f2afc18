"""`gpuvalet metrics` counts what happened, in a form that Prometheus accepts, and the journal's catalog is complete."""

import json
import os
import re
import subprocess
from unittest.mock import ANY

from tests.native import harness
from tests.native.daemon.test_server import AS_TENANT
from tests.support import paths

NAME = 'a"b\\c\x1b[2J'


def promtool(case):
    fetched = subprocess.run([paths.TOP / "tests/tools/promtool.sh"], capture_output=True, text=True, timeout=600)
    if fetched.returncode == os.EX_UNAVAILABLE:
        case.skipTest(f"promtool cannot be fetched: {fetched.stderr}")
    case.assertEqual(fetched.returncode, 0, fetched.stderr)
    return f"{fetched.stdout.strip()}/promtool"


class Metrics(harness.DaemonTest):
    def metrics(self):
        """Every sample, as {(name, labels): value}."""
        samples = {}
        for line in self.gpuvalet("metrics").stdout.splitlines():
            if not line.startswith("#"):
                name, labels, value = re.fullmatch(r"gpuvalet_(\w+)(\{.*\})? (\S+)", line).groups()
                key = name, frozenset(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or ""))
                self.assertNotIn(key, samples)
                samples[key] = float(value)
        return samples

    def select(self, samples, name, **labels):
        return [value for (each, has), value in samples.items() if each == name and has >= labels.items()]

    def check_with_promtool(self):
        command = [promtool(self), "check", "metrics"]
        checked = self.execute(command, input=self.gpuvalet("metrics").stdout)
        self.assertEqual(checked.stdout + checked.stderr, "")
        return command

    def test_promtool_accepts_a_busy_recorded_host(self):
        self.start_daemon(self.recording("mi300x-cpx"))
        self.gpuvalet("run", "-g", "1", "true")
        self.hold("-g", "0.3")
        self.assertEqual(len(self.select(self.metrics(), "gpu_info")), 63)
        self.execute(self.check_with_promtool(), input="# TYPE grants counter\ngrants 1\n", status=3)

    def test_promtool_accepts_a_host_without_gpus(self):
        self.start_daemon(self.tree(0))
        self.check_with_promtool()

    def test_text_stays_text(self):
        tree = self.tree(1)
        tree.write(f"sys/bus/pci/devices/{tree.gpus[0]}", product_name=NAME)
        tree.write(f"sys/bus/pci/devices/{tree.gpus[0]}", serial_number=NAME)
        tree.set_memory_counts(tree.gpus[0], ce=1, pages=1)
        self.start_daemon(tree)
        self.hold("--note", 'x"} 1\ngpuvalet_forged 1')
        text = self.gpuvalet("metrics").stdout
        self.assertNotRegex(text, "forged|[\x00-\x09\x0b-\x1f]")
        self.assertIn(r'name="a\"b\\c', text)
        self.check_with_promtool()

    def test_states_leases_and_the_line(self):
        tree = self.tree(1)
        tree.add_gpu(partitions=2)
        self.start_daemon(tree)
        self.hold("-g", "1.1")
        self.spawn(["gpuvalet", "run", "-g", "1.1", "true"]).expect("place 1")
        self.gpuvalet("reserve", "-g", "0")
        self.hold("-g", "0")
        samples = self.metrics()
        self.assertEqual(self.select(samples, "gpu_state", gpu="1", partition="1", state="leased"), [1])
        self.assertEqual(self.select(samples, "gpu_state", gpu="1", partition="0", state="ready"), [1])
        self.assertEqual(sum(self.select(samples, "gpu_state")), 3)
        self.assertEqual(self.select(samples, "gpu_leases", gpu="0", partition="", pci=tree.gpus[0]), [2])
        self.assertEqual(self.select(samples, "waiting_requests"), [1])
        self.assertGreater(*self.select(samples, "longest_wait_seconds"), 0)
        self.assertEqual(self.select(samples, "enforcing"), [0])

    def test_grants_cleans_and_hand_overs_are_counted(self):
        self.start_daemon()
        for options in (["-g", "1"], ["-g", "1"], ["-n", "2"]):
            self.gpuvalet("run", *options, "true")
            self.wait_status(lambda status: all(unit["state"] == "ready" for unit in status["gpus"]))
        samples = self.metrics()
        self.assertEqual(self.select(samples, "grants_total"), [1, 3])
        self.assertEqual(self.select(samples, "cleans_total", result="off"), [1, 3])
        self.assertEqual(sum(self.select(samples, "cleans_total")), 4)
        self.assertEqual(self.select(samples, "handover_duration_seconds_count"), [1, 3])
        buckets = self.select(samples, "handover_duration_seconds_bucket", gpu="1")
        self.assertEqual((buckets, buckets[-2:]), (sorted(buckets), [3, 3]))

        self.restart_daemon()
        after = self.metrics()
        self.assertEqual(self.select(after, "grants_total"), [0, 0])
        self.assertNotEqual(self.select(after, "start_time_seconds"), self.select(samples, "start_time_seconds"))

    def test_a_failed_clean_is_a_quarantine_and_no_hand_over(self):
        """The tree has no render node to clean through. GPU 0 fails after a lease, and GPU 1 before one."""
        self.start_daemon()
        job = self.hold("-g", "0")
        self.config.write_text("[Daemon]\nEnforce=no\n")
        self.gpuvalet("reload")
        job.finish()
        self.wait_state(0, "quarantined")
        self.spawn(["gpuvalet", "run", "-g", "1", "true"])
        self.wait_state(1, "quarantined")
        samples = self.metrics()
        self.assertEqual(self.select(samples, "cleans_total", result="failed"), [1, 1])
        self.assertEqual(self.select(samples, "quarantines_total"), [1, 1])
        self.assertEqual(self.select(samples, "handover_duration_seconds_count"), [0, 0])

    def test_every_refusal_is_counted_and_logged(self):
        self.start_daemon(self.tree(1), "MaxDuration=1h\nMaxRequests=2\n")
        self.hold()
        self.gpuvalet("run", "--min-vram", "1T", "true", status=69)
        self.gpuvalet("run", "--for", "2h", "true", status=77, **AS_TENANT)
        self.gpuvalet("run", "--wait", "0", "true", status=75)
        self.spawn(["gpuvalet", "run", "true"]).expect("place 1")
        self.assertIn("already has 2", self.gpuvalet("run", "true", status=75).stderr)
        samples = self.metrics()
        self.assertEqual([self.select(samples, "refusals_total", reason=reason)
                          for reason in ("unavailable", "denied", "busy")], [[1], [1], [2]])
        self.assertEqual(self.daemon_log().count("no lease for"), 4)

    def test_json_has_the_same_samples(self):
        self.start_daemon()
        self.gpuvalet("run", "true")
        self.wait_state(0, "ready")
        report = json.loads(self.gpuvalet("metrics", "--json").stdout)
        self.assertEqual(report["version"], 1)
        printed_at = "report_time_seconds", frozenset()
        self.assertEqual({(sample["name"].removeprefix("gpuvalet_"), frozenset(sample["labels"].items())): sample["value"]
                          for family in report["metrics"] for sample in family["samples"]}, self.metrics() | {printed_at: ANY})

    def test_it_has_the_daemon_read_no_sensor_or_memory_use(self):
        """`status` does, and shows that a read would be noticed."""
        self.start_daemon(self.tree(1))
        used = self.root.root / f"sys/bus/pci/devices/{self.root.gpus[0]}/mem_info_vram_used"
        self.wait_state(0, "ready")
        os.utime(used, (0, 1))
        self.gpuvalet("metrics")
        self.assertEqual(used.stat().st_atime, 0)
        self.status()
        if os.statvfs(used).f_flag & os.ST_NOATIME == 0:
            self.assertNotEqual(used.stat().st_atime, 0)

    def test_without_the_daemon_it_prints_no_sample(self):
        self.assertEqual(self.gpuvalet("metrics", status=69).stdout, "")


class Catalog(harness.DaemonTest):
    def test_every_message_id_is_in_the_catalog_and_the_docs(self):
        ids = set(re.findall(r"MESSAGE_ID=(\w{32})", paths.built("gpuvaletd").read_text(errors="replace")))
        self.assertGreaterEqual(len(ids), 5)
        catalog = (paths.TOP / "systemd/gpuvalet.catalog").read_text()
        tree = self.tree(0)
        tree.write("usr/lib/systemd/catalog", **{"gpuvalet.catalog": catalog})
        self.execute(["journalctl", "--root", tree.root, "--update-catalog"])
        listed = self.execute(["journalctl", "--root", tree.root, "--list-catalog"]).stdout
        self.assertCountEqual(re.findall(r"(?m)^(\w{32}) gpuvalet: .", listed), ids)
        docs = (paths.TOP / "man/gpuvalet-metrics.7").read_text()
        self.assertEqual([each for each in ids if each not in docs], [])
