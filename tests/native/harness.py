"""The base of the native tests: the real daemon, with no gate and no cleaning, on a sysfs tree.

testkit.TestCase has the rest of its methods.
"""

import os
import pathlib
import select
import signal
import socket
import tempfile

from tests.support import paths, testkit, trees
from tests.support.testkit import TIMEOUT

PATH = f"{paths.built('gpuvaletd').parent}:{paths.built('gpuvalet').parent}:{os.environ['PATH']}"
BASE_CONFIG = "[Daemon]\nEnforce=no\nClean=off\n"


class DaemonTest(testkit.TestCase):
    """Each case has a `directory` of its own, and starts its own daemon with start_daemon()."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="gpuvalet-")
        self.addCleanup(scratch.cleanup)
        self.directory = pathlib.Path(scratch.name)
        self.directory.chmod(0o755)
        self.socket, self.config, self.state, self.log = (self.directory / name for name in
                                                          ("socket", "gpuvalet.conf", "state", "log"))
        self.state.mkdir()
        self.log.touch()
        self.root = self.daemon = self.notifications = None
        self.addCleanup(self.check_sanitizers)

    def popen_options(self, env=None, **options):
        reports = f"log_path={self.directory}/sanitizer"
        return super().popen_options({"PATH": PATH, "GPUVALET_SOCKET": str(self.socket), "ASAN_OPTIONS": reports,
                                      "UBSAN_OPTIONS": f"{reports}:halt_on_error=1:print_stacktrace=1:exitcode=99",
                                      **(env or {})}, **options)

    def check_sanitizers(self):
        reports = "".join(report.read_text() for report in self.directory.glob("sanitizer.*"))
        if reports or "runtime error:" in self.daemon_log():
            self.fail(f"A sanitizer reported:\n{reports}")

    def daemon_log(self):
        return self.log.read_text(errors="replace")

    def diagnostics(self):
        return "--- the daemon's log\n" + self.daemon_log()[-6000:]

    def tree(self, gpus=2, **options):
        """A generated trees.Tree of so many MI300X. Its add_gpu() takes the options, and adds more."""
        tree = trees.Tree(tempfile.mkdtemp(dir=self.directory))
        for _ in range(gpus):
            tree.add_gpu(**options)
        return tree

    def recording(self, name):
        """The root of a tree recorded on a real machine. The case is skipped without it."""
        return trees.unpack(name)

    def configure(self, text):
        """The text goes on from the [Daemon] section of BASE_CONFIG."""
        self.config.write_text(BASE_CONFIG + text)

    def daemon_command(self):
        return ["gpuvaletd", "--config", self.config, "--socket", self.socket, "--state-dir", self.state,
                "--root", os.fspath(self.root)]

    def start_daemon(self, root=None, config=None, env=None, **options):
        """Returns once it is ready. Root and configuration stay as they were; at first, two GPUs and BASE_CONFIG."""
        self.root = root or self.root or self.tree()
        if config is not None or not self.config.exists():
            self.configure(config or "")
        notify = self.directory / "notify"
        notify.unlink(missing_ok=True)
        self.notifications = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.notifications.bind(str(notify))
        with self.log.open("ab") as log:
            self.daemon = self.spawn(self.daemon_command(), stdout=log,
                                     env={"NOTIFY_SOCKET": str(notify), **(env or {})}, **options)
        self.addCleanup(self.stop_daemon)
        self.wait_notification("READY=1")
        return self.daemon

    def wait_notification(self, assignment):
        """Waits until the daemon tells systemd that, and returns the lines of that message."""
        with open(os.pidfd_open(self.daemon.pid)) as exited:
            while self.notifications in select.select([self.notifications, exited], [], [], TIMEOUT)[0]:
                lines = self.notifications.recv(4096).decode().splitlines()
                if assignment in lines:
                    return lines
        self.fail(f"The daemon never sent {assignment} (status {self.daemon.poll()})")

    def stop_daemon(self, how=signal.SIGTERM):
        """It must have lived until now, and on SIGTERM exit with 0."""
        daemon, self.daemon = self.daemon, None
        if daemon:
            self.notifications.close()
            daemon.send_signal(how)
            self.assertEqual(daemon.wait(TIMEOUT), 0 if how == signal.SIGTERM else -how, "the daemon's exit status")

    def restart_daemon(self, how=signal.SIGTERM):
        self.stop_daemon(how)
        return self.start_daemon()
