"""The README's installation from source, on a running host."""

import pathlib

from tests.guest import harness
from tests.support import testkit

VOLUME = pathlib.Path("/mnt/checkout")
MESON_TIMEOUT = 300


@testkit.slow
@testkit.last
class FromSource(harness.GuestTest):
    bare = True
    volumes = ("checkout",)

    def install(self):
        """The guest has no compiler, so this is the host's build, at the host's path."""
        done = self.execute(["python3", "-m", "mesonbuild.mesonmain", "install", "--no-rebuild", "-C",
                             self.checkout / "build/default"], env={"PYTHONPATH": str(VOLUME)}, timeout=MESON_TIMEOUT)
        self.assertNotIn("failed", done.stderr)

    def test_meson_install_and_again_under_a_job(self):
        self.checkout = pathlib.Path((VOLUME / "path").read_text().rstrip("\n"))
        self.checkout.mkdir(parents=True, exist_ok=True)
        self.execute(["mount", "--bind", VOLUME / "tree", self.checkout])
        self.install()
        self.systemctl("enable", "--now", "gpuvalet")
        node = harness.render_node(self.wait_state(0, "ready"))
        self.assertFalse(self.can_open(node, "tenant2"))
        self.assertIn("pam_gpuvalet.so", pathlib.Path("/etc/pam.d/common-session").read_text())
        self.execute(self.login("tenant1", f"gpuvalet run -g 0 -- gpu-holder {node} kfd"))
        client = self.spawn(["broker-client", "1", "stream"], user="tenant2")
        client.send_line("before")
        client.expect("^copying before")

        self.configure("[Daemon]\nKillGrace=3s\n", apply=None)
        self.install()
        self.restart()
        self.assertEqual(harness.CONFIG.read_text(), "[Daemon]\nKillGrace=3s\n")
        client.send_line("after")
        client.expect("^copying after")
        self.assertEqual(client.finish(), 0)
        self.wait_state(1, "ready")
