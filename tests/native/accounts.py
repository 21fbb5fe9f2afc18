"""A daemon with users of the test's own: an /etc in a mount namespace, and a directory service that can fail."""

import contextlib
import fcntl
import os
import subprocess
import time
import unittest

from tests.native import harness
from tests.support import paths
from tests.support.testkit import TIMEOUT

ADA, BRIAN, CLEO, DIRK = 61001, 61002, 61003, 61004  # the first two are local
STAFF, STUDENTS = 62001, 62002  # likewise the first
ADAS, CLEOS, ROOTS = 700000, 800000, 900000  # subordinate uids


def passwd(**users):
    return "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in users.items())


def as_user(uid, *groups):
    return {"user": uid, "group": uid, "extra_groups": groups}


@unittest.skipIf(subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode,
                 "it makes namespaces and connects as other users")
class AccountsTest(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.etc, self.server = self.directory / "etc", self.directory / "server"
        for path, text in {
                self.etc / "nsswitch.conf": "passwd: files directory\ngroup: files directory\n",
                self.etc / "passwd": passwd(root=0, ada=ADA, brian=BRIAN),
                self.etc / "group": f"root:x:0:\nada:x:{ADA}:\nbrian:x:{BRIAN}:\nstaff:x:{STAFF}:ada\n",
                self.etc / "subuid": f"ada:{ADAS}:65536\ncleo:{CLEOS}:65536\nroot:{ROOTS}:65536\n",
                self.server / "passwd": passwd(cleo=CLEO, dirk=DIRK),
                self.server / "group": f"first years:x:{STUDENTS}:cleo\n"}.items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)

    def with_accounts(self, *command):
        return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', self.etc, "env",
                f"TEST_DIRECTORY={self.server}", f"LD_LIBRARY_PATH={paths.built('libnss_directory.so.2').parent}",
                *command]

    def daemon_command(self):
        return self.with_accounts(*super().daemon_command())

    @contextlib.contextmanager
    def directory_down(self):
        (self.server / "down").touch()
        yield
        (self.server / "down").unlink()

    @contextlib.contextmanager
    def directory_silent(self):
        folder = os.open(self.server, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def attempt(self, who, *options, status=0):
        """What `gpuvalet run` says, when it will not wait for another tenant."""
        return self.gpuvalet("run", "--wait", "0", *options, "--", "true", status=status, **who).stderr

    def attempt_until_granted(self, who, *options):
        deadline = time.monotonic() + TIMEOUT
        while self.gpuvalet("run", "--wait", "0", *options, "--", "true", status=None, **who).returncode:
            self.assertLess(time.monotonic(), deadline)
