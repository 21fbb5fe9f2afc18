"""The daemon's processes: it has one thread, its history writer is replaced when it dies, and --debug shows its work."""

import json
import os
import pathlib
import signal

from tests.native import harness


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

    def run_job(self, note):
        self.gpuvalet("run", "--note", note, "--", "true")

    def test_it_has_one_thread(self):
        self.start_daemon()
        self.run_job("first")
        self.assertEqual(os.listdir(f"/proc/{self.daemon.pid}/task"), [str(self.daemon.pid)])

    def test_what_happens_while_the_history_writer_is_dead_is_written_by_the_next(self):
        self.start_daemon()
        self.run_job("first")
        self.wait_until(lambda: self.notes() == ["first"])
        (writer,) = self.writers()
        os.kill(writer, signal.SIGKILL)
        self.wait_until(lambda: "the process that writes the history has ended" in self.daemon_log())
        self.run_job("second")
        self.wait_until(lambda: self.notes() == ["first", "second"])

    def test_a_stopped_history_writer_holds_up_no_lease_and_loses_nothing(self):
        self.start_daemon()
        (writer,) = self.wait_until(self.writers)
        os.kill(writer, signal.SIGSTOP)
        self.run_job("first")
        self.assertEqual(self.notes(), [])
        os.kill(writer, signal.SIGCONT)
        self.restart_daemon()
        self.assertEqual(self.notes(), ["first"])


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
