"""The alert rules are sound, name only what `gpuvalet metrics` prints, and fire on it when they should."""

import json
import re

from tests.native import harness
from tests.native.client.test_metrics import promtool
from tests.support import paths

RULES = paths.TOP / "prometheus/gpuvalet.rules.yml"
ALERTS = re.findall(r"alert: (\w+)", RULES.read_text())
MINUTES = 70  # longer than any rule waits

# What fires when the samples whose names begin so, and hold that label, take these values in place of a sound host's.
FAULTS = (
    ({"GpuvaletGpuQuarantined"}, "gpu_state{", 'state="quarantined"', "1+0x70"),
    ({"GpuvaletGpuOccupied"}, "gpu_state{", 'state="occupied"', "1+0x70"),
    (set(), "gpu_state{", 'state="quarantined"', "0+0x67 1 1 1"),
    ({"GpuvaletCanaryFailed"}, "gpu_canary_failed{", "", "1+0x70"),
    ({"GpuvaletGpuDrainedForMemoryFault"}, "gpu_health_drained{", "", "1+0x70"),
    ({"GpuvaletUncorrectableMemoryErrors"}, "gpu_memory_errors_total{", 'type="deferred"', "0+0x60 1+0x9"),
    ({"GpuvaletUncorrectableMemoryErrors"}, "gpu_memory_errors_total{", 'type="uncorrectable"', "0+0x60 1+0x9"),
    (set(), "gpu_memory_errors_total{", 'type="uncorrectable"', "3+0x60 0+0x9"),  # an old count, and a reboot
    ({"GpuvaletManyCorrectedMemoryErrors"}, "gpu_memory_errors_total{", 'type="correctable"', "0+20x70"),
    (set(), "gpu_memory_errors_total{", 'type="correctable"', "0+1x70"),
    ({"GpuvaletRetiredPagesNearLimit"}, "gpu_retired_pages{", "", "112+0x70"),
    (set(), "gpu_retired_pages{", "", "96+0x70"),
    ({"GpuvaletMemoryCountsUnreadable"}, "gpu_health_unreadable{", "", "1+0x70"),
    (set(), "gpu_health_unreadable{", "", "0+0x68 1 1"),
    ({"GpuvaletGpuNotCleaned"}, "cleans_total{", 'result="none"', "0+0x60 1+0x9"),
    ({"GpuvaletNotEnforcing"}, "enforcing", "", "0+0x70"),
    ({"GpuvaletWarnings"}, "warnings", "", "1+0x70"),
    ({"GpuvaletLongWait"}, "longest_wait_seconds", "", "0+60x70"),
    ({"GpuvaletMetricsStale"}, "report_time_seconds", "", "0+60x50 3000+0x19"),
    ({"GpuvaletMetricsMissing"}, "enforcing", "", "1+0x60 stale"),
    ({"GpuvaletMetricsMissing", "GpuvaletNoMetrics"}, "enforcing", "", "1+0x40 stale"),
    (set(), "enforcing", "", "1+0x70"),
)


class Alerts(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        tree = self.tree(1, partitions=2)
        tree.set_memory_counts(tree.gpus[0])
        self.start_daemon(tree)
        lines = self.gpuvalet("metrics").stdout.splitlines()
        self.samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))

    def test_the_rules_name_only_metrics_that_are_printed_and_all_are_in_the_manual(self):
        self.execute([promtool(self), "check", "rules", RULES])
        printed = {series.partition("{")[0] for series in self.samples}
        self.assertEqual(set(re.findall(r"gpuvalet_\w+", RULES.read_text())) - printed, set())
        manual = (paths.TOP / "man/gpuvalet-metrics.7").read_text()
        self.assertEqual([name for name in [*ALERTS, *printed] if re.sub("_(bucket|sum|count)$", "", name) not in manual], [])

    def case(self, expected, name, label, values):
        """Each alert fires once for the GPU, though that has two partitions."""
        series = {key: f"{value}+0x{MINUTES}" for key, value in self.samples.items()}
        series.update(gpuvalet_enforcing=f"1+0x{MINUTES}", gpuvalet_report_time_seconds=f"0+60x{MINUTES}")
        changed = [key for key in series if key.startswith(f"gpuvalet_{name}") and label in key]
        self.assertTrue(changed, f"no sample is {name} with {label}")
        series.update(dict.fromkeys(changed, values))
        return {"name": f"{name} {label} {values}", "interval": "1m",
                "input_series": [{"series": key, "values": value} for key, value in series.items()],
                "promql_expr_test": [{"expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                                      "eval_time": f"{MINUTES}m",
                                      "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}
                                                      for alert in expected]}]}

    def test_each_fault_fires_its_alert_and_no_other(self):
        self.assertCountEqual(set().union(*(fault[0] for fault in FAULTS)), ALERTS)
        cases = self.directory / "cases.yml"
        cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [self.case(*fault) for fault in FAULTS]}))
        self.execute([promtool(self), "test", "rules", cases])
