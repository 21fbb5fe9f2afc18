"""This build against what each release in releases/ has promised. release.py makes those recordings."""

import json
import os
import pathlib
import re
import shutil
import time

from tests.native import release
from tests.native.clients import ClientTest
from tests.support import schema

NEVER = 2**64 - 1
TIMES = ("since", "give_up_at", "expires_at", "idle_since")
PARTITION_COUNTS = 16


def own_pidref():
    with open(os.pidfd_open(os.getpid())) as own, open(os.pidfd_open(os.getppid())) as other:
        inode = os.fstat(own.fileno()).st_ino
        unique = inode != os.fstat(other.fileno()).st_ino
    started = int(pathlib.Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return {"pid": os.getpid(), "identity": inode if unique else started}


class Releases(ClientTest):
    def each_release(self):
        self.assertTrue(directories := sorted(release.RELEASES.iterdir()))
        return directories

    def assert_within(self, old, new, ignored=(), path=""):
        """Fields may have been added."""
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old.keys() - set(ignored):
                self.assert_within(old[key], new.get(key, "(absent)"), ignored, f"{path}.{key}")
        elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            for index, pair in enumerate(zip(old, new)):
                self.assert_within(*pair, ignored, f"{path}[{index}]")
        else:
            self.assertEqual(old, new, path)

    def test_no_field_or_value_of_a_schema_has_changed_and_no_new_field_is_required(self):
        today = schema.listing()
        for directory in self.each_release():
            promised = (directory / "schema.txt").read_text().splitlines()
            self.assertEqual(set(promised) - set(today), set())
            messages = {line.split()[0].rpartition(".")[0] for line in promised}
            self.assertEqual([line for line in set(today) - set(promised)
                              if " required " in line and line.split()[0].rpartition(".")[0] in messages], [])

    def test_no_message_contains_itself(self):
        """protobuf-c has no limit on depth."""
        def descend(message, outer):
            self.assertNotIn(message.full_name, outer)
            for field in message.fields:
                if field.message_type:
                    descend(field.message_type, [*outer, message.full_name])

        for message in schema.CLASSES.values():
            descend(message.DESCRIPTOR, [])

    def test_no_function_or_constant_of_the_library_has_changed(self):
        for directory in self.each_release():
            self.assertEqual(set((directory / "abi.txt").read_text().splitlines()) - set(release.abi()), set())

    def move_to_this_boot(self, state):
        """The records name processes, sysfs inodes, a kernel and a clock that are gone. Nothing else is touched."""
        shift = time.monotonic_ns() // 10**6 - state["clock"]
        for body in (record.get(kind) for record in state["records"] for kind in ("unit", "lease", "session")):
            for key, value in (body or {}).items():
                if key in TIMES and value != NEVER:
                    body[key] = max(value + shift, 0)
                elif key == "anchor" and value["pid"]:
                    body[key] = own_pidref()
                elif key == "proof":
                    value["subject"] = re.sub(r"Linux \S+", f"Linux {os.uname().release}", value["subject"])
                elif key == "instance":
                    [node] = self.root.root.glob(f"sys/bus/pci/devices/{body['pci']}/drm/renderD*")
                    body[key] = node.stat().st_ino * PARTITION_COUNTS + value % PARTITION_COUNTS

    def test_stored_state_opens_whole(self):
        self.root = release.make_tree(self)
        boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        for directory in self.each_release():
            self.move_to_this_boot(state := release.from_json(directory / "state.json"))
            (self.state / "state").write_bytes(release.join_records(
                [f"{state['format']} {boot}".encode(), *(schema.encode("stored.Record", one) for one in state["records"])]))
            shutil.copy(directory / "gpuvalet.conf", self.config)
            self.start_daemon()
            self.assertNotIn("damaged", self.daemon_log())
            self.assert_within(release.from_json(directory / "status.json"), self.status(),
                               ignored=("pid", "since_at", "expires_at", "idle_since_at", "warnings"))
            for lease in filter(None, (record.get("lease") for record in state["records"])):
                attached = self.connect().call(attach={"lease": lease["id"], "token": lease["token"]})
                self.assertEqual(attached["leases"][0]["id"], lease["id"])
            self.stop_daemon()
            for lease in filter(None, (record.get("lease") for record in state["records"])):
                if lease["idle_since"] == NEVER:  # it runs nothing here, which the daemon notices at once
                    del lease["idle_since"]
            # It has written each record anew, from what it understood.
            _, *payloads = release.split_records((self.state / "state").read_bytes())
            self.assert_within(state["records"], [schema.decode("stored.Record", one) for one in payloads],
                               ignored=("next_lease_id", "since"))

    def test_of_an_older_canarys_verdicts_only_a_survival_stands(self):
        verified, survived = 1, 3
        self.start_daemon()
        for verdict, older, expected in ((verified, False, "verified"), (verified, True, "unverified"),
                                         (survived, True, "failed")):
            self.stop_daemon()
            header, *payloads = release.split_records((self.state / "state").read_bytes())
            records = [schema.decode("stored.Record", one) for one in payloads]
            for proof in (record["unit"]["proof"] for record in records if "unit" in record):
                proof["verdict"] = verdict
                if older:
                    del proof["canary_version"]
            (self.state / "state").write_bytes(release.join_records(
                [header, *(schema.encode("stored.Record", one) for one in records)]))
            self.start_daemon()
            self.assertEqual(self.unit(0)["verification"], expected)

    def test_the_history_reads_whole(self):
        for directory in self.each_release():
            shutil.copy(directory / "history.jsonl", self.state)
            self.start_daemon()
            self.assert_within(release.from_json(directory / "history.json"),
                               json.loads(self.gpuvalet("history", "--json").stdout))
            self.stop_daemon()
