"""The gate's marks on a job's processes: each user has a share of them, and a listing can tell that it has missed one."""

import ctypes
import os
import struct

from tests.guest import harness

SHARE = 4096
# Leaves ten children, which last until its input ends.
PARENT = 'exec 3<&0; for i in 0 1 2 3 4 5 6 7 8 9; do read -r _ <&3 & pids="$pids $!"; done; echo "pids$pids"; wait'


class Share(harness.GuestTest):
    def setUp(self):
        super().setUp()
        self.bpf = ctypes.CDLL("libbpf.so.1")
        self.marks, self.counts, self.forks = map(self.open_map, (b"marks", b"mark_counts", b"forks"))

    def open_map(self, name):
        table = self.bpf.bpf_obj_get(b"/sys/fs/bpf/gpuvalet/" + name)
        self.addCleanup(os.close, table)
        return table

    def look_up(self, table, key, layout="I"):
        value = ctypes.create_string_buffer(32)
        return value.raw if self.bpf.bpf_map_lookup_elem(table, struct.pack(layout, key), value) == 0 else None

    def set_count(self, uid, count):
        self.assertEqual(self.bpf.bpf_map_update_elem(self.counts, struct.pack("I", uid), struct.pack("q", count), 0), 0)

    def start_job(self, user):
        """Returns the job, and how many of its children have a mark."""
        job = self.spawn(["gpuvalet", "run", "--", "sh", "-c", PARENT], user=user)
        return job, sum(self.look_up(self.marks, int(pid)) is not None for pid in job.expect(r"pids(.*)\n")[1].split())

    def test_a_user_at_the_limit_leaves_others_their_marks_and_gets_the_room_back(self):
        self.set_count(1001, SHARE - 4)  # in place of thousands of processes, which take minutes here
        self.addCleanup(self.set_count, 1001, 0)
        (greedy, few), (other, every) = self.start_job("tenant1"), self.start_job("tenant2")
        self.assertEqual((few, every), (4, 10))
        self.assertEqual((greedy.finish(), other.finish()), (0, 0))
        self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"]))
        self.assertEqual([struct.unpack_from("q", self.look_up(self.counts, uid))[0] for uid in (1001, 1002)], [SHARE - 4, 0])

    def test_each_fork_shows_in_its_job_s_entry(self):
        job = self.spawn(["gpuvalet", "run", "--", "sh", "-c", 'while read -r _; do : & echo "pid $!"; done'], user="tenant1")
        for _ in range(2):
            job.send_line()
            child = int(job.expect(r"pid (\d+)\n")[1])
            cgroup_id, = struct.unpack_from("Q", self.look_up(self.marks, job.pid))
            self.assertEqual(struct.unpack_from("I", self.look_up(self.forks, cgroup_id, "Q")), (child,))
        self.assertEqual(job.finish(), 0)
