"""The limits that gpuvalet.service puts on the daemon. Every other guest test runs under them too."""

import os
import pathlib
import re

from tests.guest import harness
from tests.support.guest.tenants import TenantTest

CAPABILITIES = {"DAC_OVERRIDE": 1, "DAC_READ_SEARCH": 2, "KILL": 5, "SETGID": 6, "SETUID": 7, "NET_ADMIN": 12,
                "SYS_PTRACE": 19, "SYS_RESOURCE": 24, "SYSLOG": 34, "PERFMON": 38, "BPF": 39, "CHECKPOINT_RESTORE": 40}
EXPOSURE = 4.6  # the most that `systemd-analyze security` may rate gpuvalet.service


class Sandbox(TenantTest):
    def test_the_daemon_has_the_documented_capabilities_and_exposure(self):
        status = pathlib.Path(f"/proc/{self.daemon_pid()}/status").read_text()
        for kind in "CapEff", "CapBnd":
            self.assertEqual(int(re.search(rf"{kind}:\s+(\w+)", status)[1], 16),
                             sum(1 << bit for bit in CAPABILITIES.values()), kind)
        report = self.execute(["systemd-analyze", "security", "gpuvalet.service"]).stdout
        self.assertLessEqual(float(re.search(r"Overall exposure level .*: ([\d.]+)", report)[1]), EXPOSURE, report)

    def test_a_job_runs_and_is_cleared_away_in_a_cgroup_that_only_its_user_may_enter(self):
        own = pathlib.Path("/sys/fs/cgroup/delegated")
        own.mkdir(0o700)
        self.addCleanup(own.rmdir)
        for path in own, own / "cgroup.procs":
            os.chown(path, harness.UIDS["tenant1"], -1)
        shell = self.spawn(["sh", "-c", 'read -r _; exec gpuvalet run -g 0 -- gpu-holder "$0"', self.nodes[0]],
                           user="tenant1")
        (own / "cgroup.procs").write_text(str(shell.pid))
        shell.send_line()
        shell.expect("^holding")
        self.assertEqual(len(list(own.glob("gpuvalet-job-*"))), 1)
        self.assertEqual(shell.finish(), 0)
        self.wait_state(0, "ready")
        self.assertEqual(list(own.glob("gpuvalet-job-*")), [])
        self.end_tenants()
