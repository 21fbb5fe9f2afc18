"""Subordinate uids count as their owner, and a container sees and reaches nothing of other tenants."""

import json
import os

from tests.native.accounts import ADA, ADAS, BRIAN, CLEO, CLEOS, ROOTS, AccountsTest, as_user
from tests.support import wire

ROOTLESS = ["unshare", "--user", "--map-root-user"]


def container_of_root(uid):
    return ["unshare", "--pid", "--kill-child", "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class SubordinateUids(AccountsTest):
    def test_they_share_their_owner_s_gpus_also_after_a_restart(self):
        self.start_daemon(config="MaxGPUs=1\n")
        for owner, name, uid in (ADA, "ada", ADAS), (CLEO, "cleo", CLEOS):
            job = self.hold("-g", "0", **as_user(uid + 65535))
            self.assertEqual(self.unit(0)["leases"][0]["user"], f"{name} (uid {uid + 65535})")
            self.restart_daemon()
            for other in owner, uid:
                self.assertIn("may have 1 at once", self.attempt(as_user(other), status=os.EX_TEMPFAIL))
            self.attempt(as_user(uid + 65536))
            job.finish()
            self.wait_state(0, "ready")
            history = json.loads(self.gpuvalet("history", "--json").stdout)["leases"]
            self.assertEqual([lease["uid"] for lease in history if lease["user"].startswith(name)], [owner])

    def test_they_have_the_limits_of_their_owner_and_her_groups(self):
        self.start_daemon(config="[User ada]\nMaxDuration=1h\n[Group staff]\nMaxGPUs=1\n[Group first years]\nMaxGPUs=1\n")
        self.assertIn("MaxDuration=", self.attempt(as_user(ADAS), "--for", "2h", status=os.EX_NOPERM))
        for uid in ADAS, CLEOS + 1:
            self.assertIn("MaxGPUs=", self.attempt(as_user(uid), "-n", "2", status=os.EX_NOPERM))
        for uid, status in (ADA, os.EX_NOPERM), (BRIAN, 0):  # with no groups, as a user namespace allows
            self.execute([*ROOTLESS, "gpuvalet", "run", "-n", "2", "--", "true"], status=status, **as_user(uid))

    def test_root_s_have_limits_all_the_same(self):
        self.start_daemon(config="MaxGPUs=1\n")
        self.attempt(as_user(ROOTS), "-n", "2", status=os.EX_NOPERM)

    def connect(self, uid):
        os.seteuid(uid)
        try:
            return self.enterContext(wire.Connection(self.socket, greet=False))
        finally:
            os.seteuid(0)

    def test_they_share_their_owner_s_connections_requests_and_place_in_line(self):
        self.start_daemon(config="MaxConnections=4\nMaxRequests=3\n")
        self.hold("-n", "2")
        for uid in ADAS, ADAS + 1, ADA, BRIAN, ADAS + 2:
            connection = self.connect(uid)
            connection.ask(hello={"version": 1})
            answer = connection.ask(acquire={"kind": "KIND_JOB"})
        self.assertIn(b"ada already has 3 leases", answer)
        self.assertIn(b"ada already has 4 connections", self.connect(ADAS + 3).last_words())
        self.assertEqual([lease["uid"] for lease in self.status()["waiting"]], [ADAS, BRIAN, ADAS + 1, ADA])

    def test_they_gain_none_of_their_owner_s_rights(self):
        self.start_daemon(config="AdminGroup=staff\n[GPU 0000:02:00.0]\nAllowUsers=ada\n")
        self.attempt(as_user(ADAS), "-g", "1", status=os.EX_NOPERM)
        self.gpuvalet("drain", "1", status=os.EX_NOPERM, **as_user(ADAS))
        self.gpuvalet("reserve", "-g", "0", **as_user(ADA))
        self.attempt(as_user(ADAS), "-g", "0", status=os.EX_TEMPFAIL)
        self.gpuvalet("release", "--lease", self.unit(0)["leases"][0]["id"], status=os.EX_NOPERM, **as_user(ADAS))


class Containers(AccountsTest):
    def test_none_learns_a_name_or_a_note(self):
        self.start_daemon(root=self.tree(3), config="Exempt=root leaver\n")
        self.hold("-g", "0", "--note", "secret plan", **as_user(ADA))
        self.spawn(["gpuvalet", "run", "-g", "0", "--note", "secret too", "--", "true"], **as_user(ADA))
        self.gpuvalet("drain", "1", "--reason", "secret of ada")
        self.hold("-g", "2", "--note", "mine", **as_user(BRIAN))
        self.wait_status(lambda now: now["waiting"])
        for prefix, options, notes in ((container_of_root(0), {}, [None, None]), (container_of_root(ADA), {}, [None, None]),
                                       (ROOTLESS, as_user(BRIAN), [None, "mine"])):
            said = ""
            for command in "status", "status --json", "metrics", "run -g 0 --wait 0 true", "run -g 1 true", \
                    "release --lease 1", "receipt 1":
                done = self.execute([*prefix, "gpuvalet", *command.split()], status=None, **options)
                said += done.stdout + done.stderr
                if "--json" in command:
                    self.assertEqual([lease["note"] for unit in json.loads(done.stdout)["gpus"] for lease in unit["leases"]], notes)
            self.assertIn("GPU 0 is leased to another tenant", said)
            self.assertNotRegex(said.replace("ada has no", ""), rf"secret|\bada\b|leaver|{ADA}")
        self.assertEqual(self.unit(0)["leases"][0]["note"], "secret plan")

    def test_a_uid_in_root_s_container_is_not_the_host_s_user(self):
        self.start_daemon(root=self.tree(3), config="MaxGPUs=2\n[GPU 0000:03:00.0]\nAllowUsers=ada\n")
        inside = [*container_of_root(ADA), "gpuvalet"]
        self.gpuvalet("reserve", "-g", "0", **as_user(ADA))
        self.execute([*inside, "release"], status=os.EX_UNAVAILABLE)
        for disguise in f"echo {ADA} >/proc/self/loginuid; exec", "exec unshare --user":
            self.execute([*container_of_root(ADA), "sh", "-c", f"{disguise} gpuvalet release"], status=os.EX_UNAVAILABLE)
        self.execute([*inside, "run", "-g", "0", "--wait", "0", "true"], status=os.EX_TEMPFAIL)
        self.assertIn("cannot reserve", self.execute([*inside, "reserve", "-g", "1"], status=os.EX_NOPERM).stderr)
        self.spawn([*inside, "run", "--shared", "-g", "1", "--", "sh", "-c", "echo up; exec cat"]).expect("up")
        self.execute([*inside, "run", "--shared", "-g", "1", "--wait", "0", "true"], status=os.EX_TEMPFAIL)
        self.execute([*inside, "release", "--lease", self.unit(1)["leases"][0]["id"]], status=os.EX_NOPERM)
        self.execute([*inside, "run", "-g", "2", "true"], status=os.EX_NOPERM)
        self.execute([*ROOTLESS, "gpuvalet", "release"], **as_user(ADA))

    def test_root_s_containers_count_together_whatever_uids_they_take(self):
        self.start_daemon(config="MaxGPUs=1\n")
        self.spawn([*container_of_root(ADA), "gpuvalet", "run", "--", "sh", "-c", "echo up; exec cat"]).expect("up")
        self.execute([*container_of_root(BRIAN), "gpuvalet", "run", "--wait", "0", "true"], status=os.EX_TEMPFAIL)
        self.attempt(as_user(ADA))
