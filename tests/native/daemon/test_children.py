"""The daemon's processes: it has one thread, its history writer is replaced when it dies, and --debug shows its work."""

import json
import os
import pathlib
import select
import signal
import time

from tests.native import harness
from tests.support.testkit import TIMEOUT


class Children(harness.DaemonTest):
    def writers(self):
        children = pathlib.Path(f"/proc/{self.daemon.pid}/task/{self.daemon.pid}/children").read_text().split()
        return [int(pid) for pid in children if self.command_line(pid).startswith(b"gpuvalet-history\0")]

    def command_line(self, pid):
        try:
            return pathlib.Path(f"/proc/{pid}/cmdline").read_bytes()
        except (FileNotFoundError, ProcessLookupError):
            return b""

    def notes(self):
        return sorted(lease["note"] for lease in json.loads(self.gpuvalet("history", "--json").stdout)["leases"])

    def wait_notes(self, notes):
        """Each query waits for the writer, but only for a moment."""
        deadline = time.monotonic() + TIMEOUT
        while self.notes() != notes:
            self.assertLess(time.monotonic(), deadline, f"the history never had {notes}")

    def run_job(self, note):
        self.gpuvalet("run", "--note", note, "--", "true")

    def test_it_has_one_thread(self):
        self.start_daemon()
        self.run_job("first")
        self.assertEqual(os.listdir(f"/proc/{self.daemon.pid}/task"), [str(self.daemon.pid)])

    def test_what_happens_while_the_history_writer_is_dead_is_written_by_the_next(self):
        self.start_daemon()
        self.run_job("first")
        self.wait_notes(["first"])
        (writer,) = self.writers()
        with open(os.pidfd_open(writer)) as exited:
            os.kill(writer, signal.SIGKILL)
            self.assertTrue(select.select([exited], [], [], TIMEOUT)[0])
        self.run_job("second")
        self.wait_notes(["first", "second"])
        self.assertIn("the process that writes the history has ended", self.daemon_log())

    def test_a_stopped_history_writer_holds_up_no_lease_and_loses_nothing(self):
        self.start_daemon()
        self.run_job("first")
        self.wait_notes(["first"])
        (writer,) = self.writers()
        os.kill(writer, signal.SIGSTOP)
        self.run_job("second")
        self.assertEqual(self.notes(), ["first"])
        os.kill(writer, signal.SIGCONT)
        self.wait_notes(["first", "second"])


class Debug(harness.DaemonTest):
    def daemon_command(self):
        return super().daemon_command() + self.options

    def log_of_a_job(self, *options):
        self.options = list(options)
        self.start_daemon()
        self.gpuvalet("run", "--", "true")
        self.stop_daemon()
        return self.daemon_log()

    def test_it_logs_requests_actions_and_tasks_only_when_asked(self):
        steps = ("looking at the machine: done", "acquire from ", "LEASE_OPEN")
        quiet, loud = self.log_of_a_job(), self.log_of_a_job("--debug")
        for step in steps:
            self.assertNotIn(step, quiet)
            self.assertIn(step, loud)
