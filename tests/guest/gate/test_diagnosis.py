"""What keeps a job from its GPU, or the gate from loading, is named by `run`, `doctor` and the journal."""

import json
import pathlib
import tempfile

from tests.guest import harness
from tests.support import testkit


class Diagnosis(harness.GuestTest):
    def test_doctor_reports_the_user_s_refusal_and_causes_none(self):
        self.execute(["head", "-c0", "/dev/kfd"], user="tenant2", status=1)
        before = self.status(user="tenant2")["refusals"]
        host = json.loads(self.gpuvalet("doctor", "--json", user="tenant2").stdout)["host"]
        self.assertRegex("\n".join(each["text"] for each in host if each["check"] == "refusal"), "(?m)^head .*/dev/kfd")
        self.assertEqual(self.status(user="tenant2")["refusals"], before)
        self.assertEqual([each for each in host if each["check"] == "sandbox"], [])

    @testkit.slow
    def test_a_sandbox_is_named(self):
        for setting, cause in (("PrivateDevices=yes", "a sandbox's own"), ("DevicePolicy=closed", "a device filter")):
            output = self.execute(["systemd-run", "--quiet", "--pipe", "--collect", "--uid=tenant1", "-p", setting,
                                   "sh", "-c", "gpuvalet doctor --json; gpuvalet run -g 0 echo ran"], status=69)
            report = json.loads(output.stdout)
            for findings in (report["host"], report["gpus"][0]["findings"]):
                self.assertIn(cause, "".join(each["text"] for each in findings if each["check"] == "sandbox"))
            self.assertRegex(output.stderr, f"{cause}.*{setting.partition('=')[0]}=")
            self.wait_journal(f"no longer leased to tenant1.*{cause}")

    def test_a_capability_that_the_gate_lacks_is_named(self):
        directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        label = pathlib.Path("/sys/fs/bpf/gpuvalet/label")
        self.addCleanup(label.symlink_to, label.readlink())
        label.unlink()  # or the gate that is up would do
        failed = self.execute(["setpriv", "--bounding-set=-perfmon,-sys_admin", "gpuvaletd", "--state-dir", directory,
                               "--socket", directory / "socket"], status=78)
        asked = self.execute(["env", f"GPUVALET_SOCKET={directory}/socket", "gpuvalet", "run", "true"], status=69)
        for output in (failed, asked):
            self.assertRegex(output.stderr, "the gate cannot be loaded.*sandbox lacks .*CAP_PERFMON")
