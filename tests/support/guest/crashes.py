"""Kills the daemon at a chosen step, and checks that nothing was lost by it."""

import contextlib
import itertools
import pathlib
import re
import signal

from tests.guest import harness
from tests.support.guest.judge import Judge
from tests.support.guest.tenants import TenantTest, is_running

GATE = pathlib.Path("/sys/fs/bpf/gpuvalet")
SERVICE_PROCESSES = pathlib.Path("/sys/fs/cgroup/system.slice/gpuvalet.service/cgroup.procs")
DEVICES = pathlib.Path("/sys/bus/pci/devices")


def setting(pci, name):
    return (DEVICES / pci / name).read_text().strip()


def power_level(pci):
    return setting(pci, "power_dpm_force_performance_level")


def job_cgroups():
    return set(pathlib.Path("/sys/fs/cgroup").rglob("gpuvalet-job-*"))


def gate_rules():
    return {line.rpartition(":")[0] for line in (GATE / "rights").read_text().splitlines() if line.startswith("{")}


def lasting_helpers():
    """Workers and keepers of the power state."""
    for name in pathlib.Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if name.read_text() in ("gpuvalet-worker\n", "gpuvalet-power\n") and is_running(name.parent.name):
                yield int(name.parent.name)


class CrashTest(TenantTest):
    def setUp(self):
        super().setUp()
        self.rules_at_rest, self.cgroups_at_rest = gate_rules(), job_cgroups()
        self.users = itertools.cycle(("tenant1", "tenant2", "tenant3"))

    def daemon_pid(self):
        """Quicker than systemctl. The history's writer is in the service's cgroup too."""
        for pid in SERVICE_PROCESSES.read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if re.match(r"\d+ \(gpuvaletd\) \S 1 ", pathlib.Path(f"/proc/{pid}/stat").read_text()):
                    return int(pid)
        self.fail("The daemon is not running")

    def kill_daemon(self):
        """Returns the next one's first status."""
        harness.wait_exit(self.daemon_pid(), send=signal.SIGKILL)
        return self.status()

    def at_every_step(self, scenario, at_least):
        """Calls scenario(kill_window) once for each step that the daemon takes inside `with kill_window`, and once more."""
        for number in itertools.count(1):
            self.steps = []
            try:
                scenario(self.kill_window(number))
            except AssertionError as error:
                error.add_note("\n".join([f"The kill was before step {number}:", *self.steps]))
                raise
            if "killed" not in self.steps:
                break
        self.assertGreater(number, at_least, self.steps)
        return number - 1

    @contextlib.contextmanager
    def kill_window(self, number):
        tracer = self.spawn(["kill-at", self.daemon_pid(), number])
        tracer.expect("^tracing\n")
        try:
            yield
        finally:
            tracer.terminate()
            status = tracer.finish()
            self.steps = tracer.output.splitlines()[1:]
        self.assertIn(status, (0, -signal.SIGTERM), tracer.output)

    def wait_status(self, predicate, timeout=harness.TIMEOUT):
        """The kill may come under this very request."""
        try:
            return super().wait_status(predicate, timeout)
        except AssertionError as error:
            if "closed the connection" not in str(error):
                raise
        return super().wait_status(predicate, timeout)

    def wait_rest(self):
        return self.wait_status(lambda now: not now["waiting"] and all(
            (unit["state"], unit["leases"], unit["isolation"]) == ("ready", [], "off") for unit in now["gpus"]))

    def assert_no_breach(self, handovers):
        judge = Judge(self.log.events())
        self.assertEqual(judge.breaches, [])
        self.assertGreaterEqual(judge.handovers, handovers)

    def assert_nothing_is_left(self, status=None):
        for unit in (status or self.wait_rest())["gpus"]:
            self.assertEqual((unit["dirty"], power_level(unit["pci"])), (False, "auto"))
        self.assertEqual(job_cgroups(), self.cgroups_at_rest)
        self.assertEqual(gate_rules(), self.rules_at_rest)
        self.assertEqual(list(lasting_helpers()), [])
