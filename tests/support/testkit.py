"""What the native and the guest harness share: programs with deadlines, and the daemon's status."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import time
import unittest

# Only a failing test waits this long, so it allows for an emulated guest on a busy host.
TIMEOUT = 60


class Process(subprocess.Popen):
    """A program in a session of its own. `output` is what has been read of its stdout and stderr together."""

    def __init__(self, command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        super().__init__(command, bufsize=0, start_new_session=True, **options)
        self.received = b""
        self.position = 0

    def __str__(self):
        return shlex.join(map(str, self.args))

    @property
    def output(self):
        return self.received.decode(errors="replace")

    def receive(self, deadline):
        """Reads more output. Returns False at its end, or at the deadline."""
        if not select.select([self.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            return False
        data = os.read(self.stdout.fileno(), 1 << 16)
        self.received += data
        return bool(data)

    def expect(self, pattern, timeout=TIMEOUT):
        """Waits for the regular expression in the output after the last match, and returns the match."""
        deadline = time.monotonic() + timeout
        while not (match := re.compile(pattern, re.M).search(self.output, self.position)):
            if not self.receive(deadline):
                raise AssertionError(f"{self} never printed {pattern!r} (status {self.poll()}):\n{self.output[-4000:]}")
        self.position = match.end()
        return match

    def read_line(self, timeout=TIMEOUT):
        return self.expect(r"(.*)\n", timeout)[1]

    def send_line(self, text=""):
        self.stdin.write(f"{text}\n".encode())

    def finish(self, timeout=TIMEOUT):
        """Closes its input, waits for it to exit, and returns its status."""
        if self.stdin:
            self.stdin.close()
        deadline = time.monotonic() + timeout
        if self.poll() is None:
            with open(os.pidfd_open(self.pid)) as exited:
                watched = [exited, self.stdout]
                while exited not in select.select(watched, [], [], max(deadline - time.monotonic(), 0))[0]:
                    if time.monotonic() >= deadline:
                        raise AssertionError(f"{self} did not exit:\n{self.output[-4000:]}")
                    if not self.receive(deadline):
                        watched = [exited]
        while self.receive(0):
            pass
        return self.wait()

    def close(self):
        """Kills it with its process group."""
        try:
            os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        self.wait(TIMEOUT)
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()


def slow(case):
    """Leaves a class or a method to `./dev test --all`."""
    case.slow = True
    return case


def last(case):
    """Puts a class or a method at the end of its guest's boot, as it leaves the driver in need of a reload or worse."""
    case.last = True
    return case


def unit_of(status, name):
    """The entry of a status with that id, such as 0 or "1.3"."""
    return next((unit for unit in status["gpus"] if str(unit["id"]) == str(name)), None)


class TestCase(unittest.TestCase):
    """A command is a list of words, or one string for sh. Other keywords go to popen_options, then to Popen."""

    maxDiff = None

    def popen_options(self, env=None, **options):
        return {"env": {**os.environ, **(env or {})}, **options}

    def start(self, command, **options):
        words = ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]
        return Process(words, **self.popen_options(**options))

    def spawn(self, command, **options):
        """Starts a Process that is killed after the case."""
        process = self.start(command, **options)
        self.addCleanup(process.close)
        return process

    def execute(self, command, status=0, input="", timeout=TIMEOUT, **options):
        """Runs to the end, and returns a CompletedProcess with text. It must exit with `status`, unless that is None."""
        process = self.spawn(command, stderr=subprocess.PIPE, **options)
        streams = process.communicate(input.encode(), timeout)
        stdout, stderr = (stream.decode(errors="replace") for stream in streams)
        if status is not None and process.returncode != status:
            self.fail(f"{process} exited with {process.returncode}, not {status}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def gpuvalet(self, *arguments, **options):
        return self.execute(["gpuvalet", *arguments], **options)

    def hold(self, *arguments, **options):
        """Returns `gpuvalet run ARGUMENTS` once its job runs. The job, `job_pid`, ends at finish()."""
        process = self.spawn(["gpuvalet", "run", *arguments, "--", "sh", "-c", "echo job $$; exec cat"], **options)
        process.job_pid = int(process.expect(r"^job (\d+)\n")[1])
        return process

    def status(self, **options):
        return json.loads(self.gpuvalet("status", "--json", **options).stdout)

    def unit(self, name):
        return unit_of(self.status(), name)

    def wait_status(self, predicate, timeout=TIMEOUT):
        """Returns the first status, from now on, that satisfies the predicate."""
        deadline = time.monotonic() + timeout
        follower = self.start(["gpuvalet", "status", "--json", "--follow"])
        line = None
        try:
            while True:
                try:
                    line = follower.expect(r"^(\{.*)\n", deadline - time.monotonic())[1]
                except AssertionError:
                    raise AssertionError(f"The status never became as expected: {line or follower.output}") from None
                if predicate(status := json.loads(line)):
                    return status
        finally:
            follower.close()

    def wait_state(self, name, state, timeout=TIMEOUT):
        """Waits until that unit is in that state, and returns its entry."""
        return unit_of(self.wait_status(lambda now: (unit_of(now, name) or {}).get("state") == state, timeout), name)
