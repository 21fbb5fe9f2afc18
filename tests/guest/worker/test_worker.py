"""The worker and kfd-smoke on the driver alone. The worker is started as the daemon starts it, and spoken to by hand."""

import errno
import glob
import mmap
import os
import pathlib
import re
import shutil
import signal
import socket
import struct
import subprocess

from tests.guest import harness
from tests.guest.programs import kfd_buffers
from tests.support import schema, wire
from tests.support.guest import topology

WORKER = pathlib.Path(shutil.which("kfd-smoke") or "/usr/bin/kfd-smoke").parents[1] / "libexec/gpuvalet/gpuvalet-worker"


# As in proto/worker_start.h.
PROTOCOL = "--protocol=1"
START = struct.Struct("<4I32x4xI512I")  # mode, command, pattern, usage row; the number of GPUs, and their ids
REPLY = struct.Struct("<q3Q?7x480s")  # result, the three counts, thorough, error


def request(**body):
    return schema.encode("worker.Request", body)


def allocate(size, memory="GTT", gpu=0):
    return request(allocate={"gpu": gpu, "memory": memory, "size": size})


def create_queue(ring_size=4096):
    return request(create_queue={"gpu": 0, "engine": "SDMA", "ring_size": ring_size})


def gpu_ids():
    ids = (pathlib.Path(path).read_text().strip() for path in glob.glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id"))
    return sorted(set(ids) - {"0"})


class Smoke(harness.GuestTest):
    daemon = False

    def test_a_call_that_the_kernel_asks_to_have_repeated_is_repeated(self):
        """As it does while it moves a page that is being registered."""
        done = self.execute(["strace", "--trace=ioctl", "--inject=ioctl:error=EAGAIN:when=2+2", "kfd-smoke"])
        self.assertRegex(done.stderr, "ALLOC_MEMORY_OF_GPU.*INJECTED|0x4b, 0x16.*INJECTED")
        self.assertRegex(done.stdout, r"All \d+ steps passed")

    def test_kfd_smoke_passes_and_can_fail(self):
        self.assertRegex(self.execute(["kfd-smoke"]).stdout, r"(?s)\ncopy +ok .*All \d+ steps passed")
        self.assertRegex(self.execute(["kfd-smoke", "1"], status=1).stdout, "topology +FAILED .* no GPU with id 1")
        self.assertIn("Usage", self.execute(["kfd-smoke", "x"], status=64).stderr)


class Worker(harness.GuestTest):
    daemon = False

    def start_worker(self, *ids, argument=PROTOCOL):
        """Returns "ready", or what the worker gives as its reason."""
        ids = [int(gpu) for gpu in ids or gpu_ids()[:1]]
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(harness.TIMEOUT)
        self.addCleanup(self.socket.close)
        self.socket.send(START.pack(0, 0, 0, 0, len(ids), *ids, *[0] * (512 - len(ids))))
        with theirs:
            self.worker = self.spawn(["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null', WORKER,
                                      argument], stdin=theirs, stderr=subprocess.DEVNULL)
        reply = self.worker.stdout.readall()
        if len(reply) != REPLY.size:
            return reply.decode()
        result, *_, error = REPLY.unpack(reply)
        return error.rstrip(b"\0").decode() if result else "ready"

    def receive(self):
        data, fds, _, _ = socket.recv_fds(self.socket, 4096, 8)
        files = [open(fd, "rb", buffering=0) for fd in fds]
        for file in files:
            self.addCleanup(file.close)
        return schema.decode("worker.Reply", data[1:]), files

    def granted(self, message):
        """Returns the id and the files."""
        self.socket.send(b"\0" + message)
        reply, files = self.receive()
        self.assertNotIn("failure", reply)
        return next((body["id"] for body in reply.values()), None), files

    def refused(self, message, number, pattern):
        if message is not None:
            self.socket.send(b"\0" + message)
        reply, files = self.receive()
        failure = reply["failure"]
        self.assertEqual((errno.errorcode[failure["number"]], files), (errno.errorcode[number], []), failure["message"])
        self.assertRegex(failure["message"], pattern)
        return failure["message"]

    def test_it_says_why_it_cannot_start(self):
        for ids, words in (["1"], "no GPU with id 1"), (["0"], "no GPU with id 0"), (gpu_ids()[:1] * 2, "twice"):
            self.assertIn(words, self.start_worker(*ids))
            self.assertEqual(self.worker.finish(), 69)

    def test_it_refuses_a_daemon_of_another_release(self):
        self.assertIn("different releases", self.start_worker(argument="--protocol=0"))
        self.assertEqual(self.worker.finish(), os.EX_OSERR)

    def test_wrong_requests_are_refused_and_leak_nothing(self):
        self.assertEqual(self.start_worker(), "ready")
        before = sorted(os.listdir(f"/proc/{self.worker.pid}/fd"))
        self.refused(allocate(0), errno.EINVAL, "at least one byte")
        self.refused(allocate(1, memory="HOST"), errno.EINVAL, "no kind of memory 3")
        self.refused(allocate(1, gpu=1), errno.EINVAL, "no GPU 1")
        self.refused(allocate(2**64 - 1, "VRAM"), errno.EDQUOT, r"the limit is \d+ bytes and 0 are in use")
        self.refused(wire.field(3, wire.field(1, 0) + wire.field(2, 3) + wire.field(3, 4096)), errno.EINVAL, "no engine 3")
        for size in 0, 2048, 12288, 1 << 24, (1 << 32) + 4096:
            self.refused(create_queue(size), errno.EINVAL, "power of two")
        self.refused(wire.field(99, 1), errno.EOPNOTSUPP, "does not know")

        buffer, _ = self.granted(allocate(1, "VRAM"))
        queues = [self.granted(create_queue())[0] for _ in range(8)]
        self.refused(create_queue(), errno.EDQUOT, "the limit is 8 and 8 are in use")
        self.refused(request(free_buffer=queues[0]), errno.ENOENT, "no buffer")
        self.refused(request(destroy_queue=buffer), errno.ENOENT, "no queue")
        for message in [request(free_buffer=buffer)] + [request(destroy_queue=queue) for queue in queues]:
            self.granted(message)
            self.refused(message, errno.ENOENT, "there is no")
        self.assertEqual(sorted(os.listdir(f"/proc/{self.worker.pid}/fd")), before)
        self.assertEqual(len(self.log.events("queue_destroy")), len(self.log.events("queue_create")))
        self.socket.close()
        self.assertEqual(self.worker.finish(), 0)

    def test_it_fills_new_vram_itself_before_it_replies(self):
        self.start_worker()
        self.granted(allocate((9 << 20) + 1, "VRAM"))
        self.assertEqual(sum(event.bytes for event in self.log.events("work")), (9 << 20) + 4096)

    def test_a_freed_buffer_counts_while_it_is_mapped(self):
        self.start_worker()
        limit = int(re.search(r"limit is (\d+)", self.refused(allocate(1 << 60), errno.EDQUOT, "GTT"))[1])
        buffer, (dmabuf,) = self.granted(allocate(8192))
        with mmap.mmap(dmabuf.fileno(), 8192):
            dmabuf.close()
            self.granted(request(free_buffer=buffer))
            self.refused(allocate(limit), errno.EDQUOT, " 8192 are in use")
        self.refused(allocate(limit + 1), errno.EDQUOT, " 0 are in use")

    def test_it_gives_out_no_buffer_that_the_driver_has_mistaken_for_its_own(self):
        self.start_worker()
        node = next(node for node in topology.nodes() if str(node["gpu_id"]) == gpu_ids()[0])
        neighbour = kfd_buffers.Process(self, node["gpu_id"], f"/dev/dri/renderD{node['drm_render_minor']}")
        imported = neighbour.free_one_of_two()
        # It looks for faults, allocates, and is stopped before it exports.
        tracer = self.spawn(["strace", "--trace=ioctl", "--inject=ioctl:error=EINTR:signal=STOP:when=3", "-p",
                             self.worker.pid])
        tracer.expect("attached")
        self.socket.send(b"\0" + allocate(4096))
        tracer.expect("stopped by SIGSTOP")
        self.assertRegex(tracer.output, "(0x4b, 0x24|EXPORT_DMABUF).*INJECTED")
        neighbour.ask("free", imported)
        neighbour.ask("allocate", 8192)
        self.worker.send_signal(signal.SIGCONT)
        _, (dmabuf,) = self.receive()
        self.assertEqual(os.fstat(dmabuf.fileno()).st_size, 4096)

    def test_a_malformed_message_ends_it(self):
        for frame, fds, number in ((b"\0\x0a\xff", [], errno.EBADMSG), (b"\0" * 5000, [], errno.EMSGSIZE),
                                   (b"\1" + allocate(1), [], errno.EMSGSIZE), (b"\0" + allocate(1), [0], errno.EBADMSG)):
            self.start_worker()
            socket.send_fds(self.socket, [frame], fds)
            self.refused(None, number, "request")
            self.assertEqual(self.worker.finish(), 76)

    def test_rubbish_in_the_shared_pages_does_not_stop_it(self):
        self.start_worker()
        queue, files = self.granted(create_queue())
        for file in files[:3]:
            with mmap.mmap(file.fileno(), 4096) as page:
                page.write(b"\xa5" * 4096)
        os.eventfd_write(files[3].fileno(), 1)
        self.granted(allocate(4096, "VRAM"))
        self.granted(request(destroy_queue=queue))
        self.granted(create_queue())
        self.worker.terminate()
        self.assertEqual(self.worker.finish(), -signal.SIGTERM)
