"""Accounts that are deleted, and a directory service that is down or silent."""

import json
import os
import socket

from tests.native.accounts import ADA, BRIAN, CLEO, DIRK, STUDENTS, AccountsTest, as_user, passwd

SECOND_GPU = "[GPU 0000:02:00.0]\n"


class Directory(AccountsTest):
    def users(self):
        return [lease["user"] for unit in self.status()["gpus"] for lease in unit["leases"]]

    def test_a_deleted_account_grants_nothing_and_stops_nobody_until_it_is_back(self):
        self.start_daemon(config=f"[User leaver]\nMaxGPUs=1\n{SECOND_GPU}AllowUsers=leaver\n")
        self.assertIn('there is no user "leaver"', self.gpuvalet("reload").stdout)
        self.assertIn('there is no user "leaver"', self.status()["warnings"][0])
        for uid in ADA, CLEO:
            self.attempt(as_user(uid), "-g", "0")
            self.assertIn("may not use GPU 1", self.attempt(as_user(uid), "-g", "1", status=os.EX_NOPERM))
            self.assertIn("may not use GPU 1", self.attempt(as_user(uid), "-n", "2", status=os.EX_NOPERM))
        with (self.etc / "passwd").open("a") as file:
            file.write(passwd(leaver=61009))
        self.attempt(as_user(61009), "-g", "1")
        self.assertIn("MaxGPUs=", self.attempt(as_user(61009), "-n", "2", status=os.EX_NOPERM))
        self.assertEqual(self.status()["warnings"], [])

    def test_no_limit_is_lifted_while_the_directory_is_down(self):
        with self.directory_down():
            self.start_daemon(config='[User dirk]\nMaxDuration=1h\n[Group "first years"]\nMaxGPUs=1\n')
            self.assertIn("MaxDuration=", self.attempt(as_user(DIRK), "--for", "2h", status=os.EX_NOPERM))
            for uid in CLEO, BRIAN:
                self.assertIn("MaxGPUs=", self.attempt(as_user(uid, STUDENTS), "-n", "2", status=os.EX_NOPERM))
            self.attempt(as_user(ADA), "-n", "2", "--for", "2h")
        self.attempt_until_granted(as_user(DIRK), "-n", "2")
        self.attempt(as_user(DIRK), "--for", "2h", status=os.EX_NOPERM)
        self.attempt(as_user(CLEO, STUDENTS), "--for", "2h")
        self.attempt(as_user(CLEO, STUDENTS), "-n", "2", status=os.EX_NOPERM)

    def test_a_request_waits_out_a_restart_without_the_directory(self):
        self.start_daemon(config=f'{SECOND_GPU}AllowGroups="first years"\n')
        job = self.hold("-g", "1")
        waiter = self.spawn(["gpuvalet", "run", "-g", "1", "--", "echo", "granted"], **as_user(CLEO, STUDENTS))
        self.wait_status(lambda now: now["waiting"])
        with self.directory_down():
            self.restart_daemon()
            job.finish()
            self.wait_state(1, "ready")
            self.assertEqual([lease["user"] for lease in self.status()["waiting"]], ["cleo"])
        waiter.expect("^granted")

    def test_a_silent_directory_holds_up_neither_the_start_nor_a_lease_nor_status(self):
        with self.directory_silent():
            self.start_daemon(config='AdminGroup="first years"\nExempt=root dirk\n')
            self.hold("-g", "0", **as_user(CLEO))
            self.hold("-g", "1", **as_user(ADA))
            shown = json.loads(self.execute(self.with_accounts("gpuvalet", "status", "--json"), timeout=30).stdout)
            self.assertEqual([unit["leases"][0]["user"] for unit in shown["gpus"]], [f"uid {CLEO}", "ada"])
            self.gpuvalet("drain", "0", status=os.EX_NOPERM, **as_user(CLEO, STUDENTS))
        self.wait_status(lambda now: now["gpus"][0]["leases"][0]["user"] == "cleo" and not now["warnings"])
        self.gpuvalet("drain", "0", **as_user(CLEO, STUDENTS))

    def test_a_reload_keeps_what_a_silent_directory_said_before(self):
        self.start_daemon(config=f"{SECOND_GPU}AllowUsers=CLEO\n")
        self.attempt(as_user(CLEO), "-g", "1")
        with self.directory_silent():
            self.gpuvalet("reload")
            self.attempt(as_user(CLEO), "-g", "1")
        (self.server / "passwd").write_text("")
        self.gpuvalet("reload")
        self.attempt(as_user(CLEO), "-g", "1", status=os.EX_NOPERM)

    def test_a_directory_user_has_a_name_everywhere(self):
        self.start_daemon()
        self.hold("-g", "0", **as_user(CLEO))
        self.assertEqual(self.users(), ["cleo"])
        self.assertIn("GPU 0 is leased to cleo", self.attempt(as_user(ADA), "-g", "0", status=os.EX_TEMPFAIL))
        self.assertIn("leased to cleo (lease 1", self.daemon_log())

    def test_quotes_make_one_name_unless_each_word_is_a_local_one(self):
        def check(value, status=0):
            self.configure(f"AdminGroup={value}\n")
            done = self.execute(self.with_accounts("gpuvaletd", "--check-config", "--config", self.config), status=status)
            return done.stderr or next(line for line in done.stdout.splitlines() if line.startswith("AdminGroup="))

        for value in '"first years"', "'first years'", "“first years”", '" first  years ",':
            self.assertEqual(check(value), 'AdminGroup="first years"')
        self.assertEqual(check('"first years", staff'), 'AdminGroup=staff "first years"')
        self.assertEqual(check('"staff ada"'), "AdminGroup=ada staff")
        self.assertIn('no group "first"', check("first years", os.EX_CONFIG))
        self.assertIn('no group "senior staff"', check('"senior staff"', os.EX_CONFIG))
        self.assertIn(":4: the quotes", check('"first years', os.EX_CONFIG))

    def test_a_daemon_that_cannot_start_tells_those_who_wait_on_its_socket(self):
        self.configure("Colour=red\n")
        self.root = self.tree()
        listener = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(self.socket))
        listener.listen()
        client = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        client.connect(str(self.socket))
        daemon = self.spawn(["sh", "-c", 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0', "-", *self.daemon_command()],
                            stdin=listener)
        self.assertEqual(daemon.finish(), os.EX_CONFIG)
        self.assertIn(b"gpuvaletd cannot start", client.recv(4096, socket.MSG_DONTWAIT))
