import json
import pathlib
import re

from tests.native import harness

GOOD_MOUNTS = """cgroup2 /sys/fs/cgroup cgroup2 rw 0 0
bpf /sys/fs/bpf bpf rw 0 0
debugfs /sys/kernel/debug debugfs rw 0 0"""


class Doctor(harness.DaemonTest):
    def doctor(self, root):
        """Also checks that every shortcoming has a remedy, and that the text says the same within 80 columns."""
        report = json.loads(self.gpuvalet("doctor", "--json", "--root", pathlib.Path(root)).stdout)
        text = self.gpuvalet("doctor", "--verbose", "--root", pathlib.Path(root)).stdout
        self.assertLessEqual(max(map(len, text.splitlines())), 80)
        for finding in report["host"] + [finding for gpu in report["gpus"] for finding in gpu["findings"]]:
            self.assertEqual(finding["remedy"] is None, finding["severity"] == "ok", finding)
            self.assertIn("".join(finding["text"].split()), "".join(text.split()))
        return report

    def assert_finds(self, findings, check, severity, pattern=""):
        found = [f"{each['text']} / {each['remedy']}" for each in findings
                 if (each["check"], each["severity"]) == (check, severity)]
        self.assertTrue(found, f"no {severity} for {check} in {findings}")
        self.assertRegex("\n".join(found), pattern or ".")

    def test_recorded_instinct_hosts_clean_by_firmware(self):
        for name, partitions in (("mi300x-cpx", [8] * 7 + [7]), ("mi210", [None] * 8)):
            report = self.doctor(self.recording(name))
            self.assertEqual([gpu["partitions"] for gpu in report["gpus"]], partitions)
            self.assert_finds(report["host"], "kernel", "unknown")
            for gpu in report["gpus"]:
                self.assert_finds(gpu["findings"], "cleaning", "ok", "firmware")

    def test_recorded_desktops_are_told_what_they_lack(self):
        laptop = self.doctor(self.recording("phoenix"))["gpus"][0]["findings"]
        self.assert_finds(laptop, "mode", "note", r"open by default \(it is integrated\).*\[GPU 0000:64:00.0\]")
        self.assert_finds(laptop, "cleaning", "warning", "scrub.*Linux 6.18")
        radeon = self.doctor(self.recording("rx7900xtx"))
        self.assert_finds(radeon["gpus"][0]["findings"], "cleaning", "warning", "none.*need KFD.*Clean=best-effort")
        self.assert_finds(radeon["host"], "kfd", "warning", "KFD is missing")
        self.assert_finds(radeon["gpus"][0]["findings"], "isolation", "note", "offers none")
        self.assert_finds(self.doctor(self.recording("hd7870"))["gpus"][0]["findings"], "driver", "note", "radeon")

    def test_old_firmware_is_named_with_the_way_round_it(self):
        tree = self.tree(1)
        tree.add_gpu(mec=149)
        good, old = (gpu["findings"] for gpu in self.doctor(tree)["gpus"])
        self.assert_finds(good, "cleaning", "ok")
        self.assert_finds(old, "cleaning", "warning", "scrub.*149.*153")
        self.assert_finds(old, "isolation", "note", "cannot clean")

    def test_the_kernel_s_own_settings_are_named(self):
        tree = self.tree(1)
        tree.write("proc", mounts=GOOD_MOUNTS, cmdline="ro nomodeset quiet")
        tree.write("sys/kernel/security", lockdown="none integrity [confidentiality]")
        (tree.root / "sys/bus/pci/devices" / tree.gpus[0] / "driver").unlink()
        report = self.doctor(tree)
        self.assert_finds(report["host"], "lockdown", "problem", "lockdown=confidentiality")
        self.assert_finds(report["gpus"][0]["findings"], "driver", "note", "booted with nomodeset")
        self.start_daemon(tree)
        self.assertIn("booted with nomodeset", self.gpuvalet("run", "-g", "0", "true", status=69).stderr)

    def test_a_daemon_that_cannot_start_tells_its_clients_why(self):
        self.root = self.tree(1)
        self.configure("")
        devices = self.root.root / "sys/bus/pci/devices"
        devices.rename(devices.with_name("away"))
        devices.touch()
        self.execute(self.daemon_command(), status=69)
        self.assertIn("cannot start: cannot list", self.gpuvalet("run", "true", status=69).stderr)
        devices.unlink()
        devices.with_name("away").rename(devices)
        self.assert_finds(self.doctor(self.root)["host"], "daemon", "problem", "cannot start: cannot list")
        self.start_daemon()
        self.stop_daemon()
        self.assertIn("is not running", self.gpuvalet("run", "true", status=69).stderr)

    def test_what_the_kernel_lacks(self):
        tree = self.tree(0)
        tree.write("proc", mounts="cgroup /sys/fs/cgroup/devices cgroup rw,devices 0 0")
        host = self.doctor(tree)["host"]
        for check in ("cgroups", "btf", "bpffs", "debugfs"):
            self.assert_finds(host, check, "problem")
        self.assert_finds(host, "gpus", "note", "no AMD GPU")

        tree.write("proc", mounts=GOOD_MOUNTS.replace("/sys/fs/cgroup", "/sys/fs/cgroup/unified"))
        tree.write("sys/kernel/btf", vmlinux="")
        report = self.doctor(tree)
        self.assert_finds(report["host"], "cgroups", "ok", "hybrid")
        self.assert_finds(report["host"], "daemon", "problem", "systemctl enable --now gpuvalet")
        self.assertEqual((report["problems"], report["warnings"]), (1, 0))

    def test_closed_and_missing_nodes(self):
        tree = self.tree(2)
        tree.write("dev/dri", card0="", renderD128="", card8="")
        (tree.root / "dev/dri/renderD128").chmod(0o600)
        closed, missing = (gpu["findings"] for gpu in self.doctor(tree)["gpus"])
        self.assert_finds(closed, "nodes", "problem", "renderD128 is closed.*--disarm")
        self.assert_finds(missing, "nodes", "problem", "renderD136 cannot be seen: No such file")

    def test_alike_gpus_are_shown_once(self):
        text = self.gpuvalet("doctor", "--verbose", "--root", self.tree(8, partitions=8).root).stdout
        self.assertIn("GPUs 0-7", text)
        self.assertEqual(text.count("as 8 partitions"), 1)

    def test_without_verbose_it_shows_only_problems_warnings_and_a_summary(self):
        tree = self.tree(1)
        tree.add_gpu(mec=149)
        tree.write("proc", mounts=GOOD_MOUNTS.replace("bpf", "tmpfs"))
        report = self.doctor(tree)
        text = self.gpuvalet("doctor", "--root", tree.root).stdout
        findings = report["host"] + [finding for gpu in report["gpus"] for finding in gpu["findings"]]
        severe = [finding for finding in findings if finding["severity"] in ("problem", "warning")]
        self.assertLessEqual({"ok", "note", "warning", "problem"}, {finding["severity"] for finding in findings})
        self.assertEqual(re.findall(r"(?m)^  (\w+) +(\w+)", text), [(each["severity"], each["check"]) for each in severe])
        for finding in severe:
            self.assertIn("".join(f"{finding['text']} Remedy: {finding['remedy']}".split()), "".join(text.split()))
        self.assertEqual(re.findall(r"(?m)^GPUs? \S+", text), ["GPU 1"])
        self.assertRegex(text, rf"\n\n{report['problems']} problems?, {report['warnings']} warnings?\.\n.*--verbose.*\n$")

    def test_it_fails_only_where_it_cannot_look(self):
        self.assertIn("absent/sys", self.gpuvalet("doctor", "--root", self.directory / "absent", status=69).stderr)
        self.gpuvalet("doctor", "--root", "", status=64)

    def test_with_the_daemon_stranded_memory_is_told_from_a_job_s(self):
        tree = self.tree(3)
        for pci in tree.gpus[:2]:
            tree.write(f"sys/bus/pci/devices/{pci}", mem_info_vram_used=46 << 30)
        self.assert_finds(self.doctor(tree)["gpus"][0]["findings"], "memory", "unknown")
        self.start_daemon(tree, f"[GPU {tree.gpus[2]}]\nMode=open\n")
        self.hold("-g", "1")
        self.wait_state(0, "ready")
        report = self.doctor(tree)
        stranded, leased, opened = (gpu["findings"] for gpu in report["gpus"])
        self.assert_finds(report["host"], "gate", "warning", "Enforce=yes")
        self.assert_finds(stranded, "memory", "warning", "46.0 GiB.*no holder")
        self.assertNotIn("memory", [finding["check"] for finding in leased])
        self.assert_finds(opened, "mode", "note", "^open: ")
