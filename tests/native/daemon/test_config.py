"""The configuration as the daemon takes it: checking, starting and reloading."""

import os

from tests.native import harness
from tests.support import paths


class Configuration(harness.DaemonTest):
    def check(self, content, status=0):
        self.config.write_bytes(content)
        return self.execute(["gpuvaletd", "--check-config", "--config", self.config], status=status)

    def test_the_shipped_file_shows_the_defaults(self):
        shipped = (paths.TOP / "systemd/gpuvalet.conf").read_text()
        shown = [line[1:] for line in shipped.splitlines() if line[1:2].isalpha() and line.startswith("#")]
        defaults = self.check(b"").stdout
        self.assertEqual(self.check(shipped.encode()).stdout, defaults)
        self.assertEqual(self.check("\n".join(["[Daemon]", *shown]).encode()).stdout, defaults)
        self.assertLessEqual({line for line in defaults.splitlines() if "=" in line}, set(shown))

    def test_the_manual_names_every_key(self):
        every = b"[Daemon]\nAdminGroup=0\n[GPU 26:00.0]\nMode=open\nService=a\nAllowUsers=0\nAllowGroups=0\n"
        keys = {line.split("=")[0] for line in self.check(every).stdout.splitlines() if "=" in line}
        self.assertIn("AllowGroups", keys)
        manual = (paths.TOP / "man/gpuvalet.conf.5").read_text()
        self.assertEqual([key for key in keys if key not in manual], [])

    def test_a_bad_file_is_refused_with_its_line(self):
        cause = f"{self.config}:3: Clean=maybe is not valid"
        self.assertIn(cause, self.check(b"[Daemon]\r\nEnforce=no\r\nClean=maybe\r\n", status=78).stderr)
        self.root = self.tree()
        self.assertIn(cause, self.execute(self.daemon_command(), status=78).stderr)

    def test_an_unknown_key_is_answered_with_the_known_ones_that_begin_alike(self):
        said = self.check(b"[Daemon]\nmaxgpu=1\n", status=78).stderr
        printed = self.check(b"").stdout.partition("[Daemon]\n")[2].partition("\n[")[0]
        keys = [line.partition("=")[0] for line in printed.splitlines() if line.startswith("M")]
        self.assertGreater(len(keys), 5)
        for key in keys:
            self.assertRegex(said, rf"\b{key}\b")

    def test_a_failed_reload_keeps_the_old_settings(self):
        admins = f"AdminGroup={os.getgid()}\n"
        self.start_daemon(config=admins)
        pci = self.unit(1)["pci"]
        job = self.hold("-g", "0")
        self.configure(f"{admins}[GPU {pci}]\nMode=ignore\n")
        self.gpuvalet("reload")
        self.assertEqual(self.unit(1)["mode"], "ignore")

        self.configure(f"{admins}[GPU {pci}]\nMode=open\nColour=red\n")
        self.assertIn(f'{self.config}:7: unknown key "Colour"', self.gpuvalet("reload", status=78).stderr)
        self.assertEqual((self.unit(0)["state"], self.unit(1)["mode"]), ("leased", "ignore"))
        self.assertEqual(job.finish(), 0)
