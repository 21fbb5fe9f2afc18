"""What a release has promised: its schemas, its ABI, and state and history that its daemon wrote.

    /usr/bin/python3 -m tests.native.release VERSION    records them in releases/VERSION, as root, after ./dev test native

test_compatibility.py holds every later build to all that is recorded, so a recording is never changed afterwards.
"""

import json
import os
import pathlib
import re
import subprocess
import sys
import time
import unittest

from tests.native import harness
from tests.native.clients import ADA, BRIAN, ClientTest
from tests.support import paths, schema

RELEASES = pathlib.Path(__file__).resolve().parent / "releases"
RECORD_SIZE = 2048
DAY = 24 * 3600 * 1000
CONFIG = "[GPU 04:00.0]\nService=ollama\n[GPU 06:00.0]\nScheduler=yes\n"


def abi():
    """A line for each function, with its symbol's version and its type, and for each constant."""
    header = paths.source("gpuvalet.h")
    tree = subprocess.check_output(["clang", "-fsyntax-only", "-Xclang", "-ast-dump", "-xc", header], text=True)
    types = dict(re.findall(r"FunctionDecl .* (gpuvalet_\w+) '([^']*)'", tree))
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", paths.library()],
                                      text=True)
    constants = re.findall(r"(?:^ +|#define )(GPUVALET_\w+) (?:= )?(\w+)", header.read_text(), re.M)
    return [*(f"{name}@{version} {types[name]}" for name, version in re.findall(r" (gpuvalet_\w+)@@?(\S+)", symbols)),
            *map(" ".join, constants)]


def checksum(payload):
    total = (2166136261 ^ len(payload)) * 16777619 % 2**32
    for byte in payload:
        total = (total ^ byte) * 16777619 % 2**32
    return total


def join_records(payloads):
    return b"".join((checksum(payload).to_bytes(4, sys.byteorder) + len(payload).to_bytes(4, sys.byteorder) + payload)
                    .ljust(RECORD_SIZE, b"\0") for payload in payloads)


def split_records(stored):
    return [stored[at + 8:at + 8 + int.from_bytes(stored[at + 4:at + 8], sys.byteorder)]
            for at in range(0, len(stored), RECORD_SIZE)]


def to_json(value):
    return json.dumps(value, indent=1, default=lambda data: {"hex": data.rstrip(b"\0").hex(), "size": len(data)}) + "\n"


def from_json(path):
    return json.loads(path.read_text(), object_hook=lambda value: bytes.fromhex(value["hex"]).ljust(value["size"], b"\0")
                      if "hex" in value else value)


def make_tree(case):
    tree = case.tree(4)
    tree.add_gpu(partitions=2)
    tree.add_gpu()
    return tree


class Recorder(ClientTest):
    def lease(self, uid=None, **options):
        client = self.connect(uid, [4242] if uid else ())
        self.assertIn("leases", reply := client.acquire(**options), reply)
        return client

    def fill(self):
        self.lease(ADA, kind="KIND_JOB", gpus=["0"], note="over").call(release={})
        self.lease(BRIAN, gpus=["4"], note='two "halves" \u00e9')
        self.gpuvalet("revoke", "4", "--reason", "a test")
        self.lease(ADA, kind="KIND_JOB", gpus=["0"], note="training", duration_ms=30 * DAY)
        self.lease(BRIAN, gpus=["0"], note="next", wait_ms=30 * DAY, min_vram_bytes=1 << 30)
        self.lease(BRIAN, kind="KIND_RESERVATION", gpus=["1"], duration_ms=30 * DAY)
        self.lease(BRIAN, kind="KIND_JOB", gpus=["1"], note="inside")
        for _ in range(2):
            self.lease(ADA, gpus=["4.0"], shared=True)
        self.lease(kind="KIND_BATCH", gpus=["5"], behalf={"key": "77", "uid": ADA})
        self.gpuvalet("drain", "2", "--reason", "its fan")
        self.connect().call(session={"uid": 61003, "open": True, "lease_count": 1})

    def runTest(self):
        directory = RELEASES / sys.argv[1]
        self.start_daemon(make_tree(self), CONFIG)
        self.fill()
        status = self.status()
        self.stop_daemon()
        stored = (self.state / "state").read_bytes()
        header, *payloads = split_records(stored)
        records = [schema.decode("stored.Record", payload) for payload in payloads]
        # So the text stands for the very bytes.
        self.assertEqual(join_records([header, *(schema.encode("stored.Record", record) for record in records)]), stored)

        *format_name, boot = header.decode().split()
        history = (self.state / "history.jsonl").read_text().replace(boot, "an earlier boot")
        (self.state / "history.jsonl").write_text(history)
        (self.state / "state").unlink()
        self.start_daemon(config="")
        directory.mkdir(parents=True)
        for name, text in {
            "schema.txt": "\n".join(schema.listing()) + "\n",
            "abi.txt": "\n".join(abi()) + "\n",
            "gpuvalet.conf": harness.BASE_CONFIG + CONFIG,
            "state.json": to_json({"format": " ".join(format_name), "clock": time.monotonic_ns() // 10**6,
                                   "records": records}),
            "status.json": to_json(status),
            "history.jsonl": history,
            "history.json": to_json(json.loads(self.gpuvalet("history", "--json").stdout)),
        }.items():
            (directory / name).write_text(text)


if __name__ == "__main__":
    if len(sys.argv) != 2 or os.geteuid() != 0:
        sys.exit(__doc__)
    sys.exit(not unittest.TextTestRunner().run(Recorder()).wasSuccessful())
