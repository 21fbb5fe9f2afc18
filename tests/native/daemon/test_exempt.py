"""Exempting cgroups by id, as far as that needs no gate."""

import re
import signal

from tests.native import harness
from tests.support import wire


class Exempt(harness.DaemonTest):
    def exempt(self, ids):
        with wire.Connection(self.socket) as connection:
            return connection.ask(exempt={"cgroups": ids})

    def listed(self):
        report = self.gpuvalet("doctor", "-v", "--root", self.root.root).stdout
        return [int(number) for number in re.findall(r"the cgroup (\d+) is exempt", " ".join(report.split()))]

    def test_the_set_is_replaced_whole_and_outlives_the_daemon(self):
        self.start_daemon()
        most = [(1 << 64) - 1 - i for i in range(64)]
        self.exempt(most)
        self.gpuvalet("reload")
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(self.listed(), most)
        self.exempt([7, 9, 7])
        for ids, text in (([*most, 5], b"the most is 64"), ([5, 0], b"0 is not the id"), ([1], b"below the root")):
            self.assertIn(text, self.exempt(ids))
        self.assertEqual(self.listed(), [7, 9])
        self.exempt([])
        self.restart_daemon()
        self.assertEqual(self.listed(), [])
