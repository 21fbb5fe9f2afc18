"""./dev fuzz [SECONDS] [TARGET]...: fuzzes each for so long, going on from build/fuzz/corpus, and shows its reach."""

import collections
import contextlib
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile

from tests.fuzz import seeds
from tests.support import paths

# ./dev test tries `runs` inputs, and wants the seeds alone to reach `percent` of the lines in `files`.
Target = collections.namedtuple("Target", "runs percent files")
TARGETS = {
    "daemon_requests": Target(300, 70, "daemon/api/*.c daemon/ipc/connection.c daemon/state/device_names.c daemon/providers/login.c"),
    "stored_state": Target(200, 80, "daemon/state/records_load.c daemon/engine/machine/restore.c daemon/store/store.c"),
    "daemon_replies": Target(2000, 75, "client/ipc/connection.c client/ipc/reconnect.c client/lib/list.c proto/message.c "
                                       "client/lib/lease/link.c client/lib/lease/state.c client/output/status_json.c "
                                       "client/output/describe.c client/cli/status/status_text.c "
                                       "client/cli/status/metrics.c"),
    "worker_requests": Target(500, 75, "daemon/worker/server/[bcr]*.c"),
    "worker_replies": Target(1000, 75, "client/lib/broker/broker.c client/lib/broker/buffer.c "
                                       "client/lib/broker/queue_new.c client/lib/broker/code*.c"),
    "code_object": Target(5000, 75, "daemon/worker/code/[kmost]*.c"),
    "configuration": Target(2000, 80, "daemon/config/[klnp]*.c"),
    "history": Target(1000, 80, "client/cli/history/[psw]*.c client/cli/history/reader.c client/cli/history/records.c "
                                "client/cli/history/running.c proto/history_record.c proto/json_scan.c "
                                "daemon/store/history_answer.c daemon/store/history_digest.c daemon/store/history_trim.c"),
    "container_configuration": Target(3000, 75, "client/container/render_nodes.c"),
    "kubelet_calls": Target(2000, 80, "client/kubelet/grpc.c"),
    "kubelet_documents": Target(3000, 75, "client/kubelet/checkpoint.c client/kubelet/claim.c "
                                          "client/kubelet/kubeconfig.c client/kubelet/pods.c"),
    "domain_xml": Target(3000, 75, "client/libvirt/domain.c"),
    "engine_command": Target(3000, 75, "client/cli/lease/container_command.c"),
    "slurm_configuration": Target(1000, 80, "client/slurm/conf.c client/slurm/devices.c"),
    "topology": Target(600, 75, "common/probe/*.c daemon/host/holders/clients.c daemon/host/gpu/fences.c"),
    "subordinate_uids": Target(2000, 25, "common/base/users.c"),
    "user_queues": Target(2000, 80, "daemon/host/gpu/user_queues.c"),
    "words": Target(10000, 80, "common/base/quantity.c common/base/calendar.c common/base/escape.c common/probe/pci.c"),
}


@contextlib.contextmanager
def prepared(name):
    """A directory with the target's surroundings, and its seeds in seeds/."""
    with tempfile.TemporaryDirectory(prefix="fuzz-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as path:
        directory = pathlib.Path(path)
        seeds.prepare(name, directory)
        (directory / "seeds").mkdir()
        for number, seed in enumerate(getattr(seeds, name)(directory)):
            (directory / f"seeds/{number:03}").write_bytes(seed)
        yield directory


def run(name, directory, *arguments, **variables):
    """Returns its status and what it said. An input that fails is kept as build/fuzz/NAME-crash-* or the like."""
    done = subprocess.run([paths.built(name, "fuzz"), "-timeout=60", f"-artifact_prefix={seeds.BUILD}/{name}-",
                           *arguments], text=True, errors="replace", stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          env={**os.environ, "GPUVALET_FUZZ_DIRECTORY": str(directory), "ASAN_OPTIONS": "handle_abort=1",
                               "UBSAN_OPTIONS": "print_stacktrace=1", "LLVM_PROFILE_FILE": str(directory / "profile"),
                               **variables})
    return done.returncode, done.stdout


def run_seeds(name, directory, *arguments, **variables):
    return run(name, directory, *arguments, *sorted((directory / "seeds").iterdir()), **variables)


def fuzz(name, directory, corpus, *arguments):
    return run(name, directory, "-close_fd_mask=2", "-verbosity=0", "-print_final_stats=1", "-max_len=16384", *arguments,
               corpus, directory / "seeds")


def sources(pattern):
    if not (found := list(paths.TOP.glob(pattern))):
        raise LookupError(f"{pattern} matches no file. Correct it in TARGETS, in tests/fuzz/fuzzing.py")
    return found


def reach(name, directory):
    """The lines of the target's files that the last run reached, and all that they have. The profile is kept."""
    profile = seeds.BUILD / f"{name}.profdata"
    subprocess.run(["llvm-profdata", "merge", "-o", profile, directory / "profile"], check=True)
    wanted = {path for pattern in TARGETS[name].files.split() for path in sources(pattern)}
    report = subprocess.check_output(["llvm-cov", "export", "-summary-only", f"-instr-profile={profile}",
                                      paths.built(name, "fuzz")])
    counts = [file["summary"]["lines"] for file in json.loads(report)["data"][0]["files"]
              if (seeds.BUILD / file["filename"]).resolve() in wanted]
    return sum(lines["covered"] for lines in counts), sum(lines["count"] for lines in counts)


def main(arguments):
    seconds = arguments.pop(0) if arguments and arguments[0].isdecimal() else "60"
    if not set(arguments) <= set(TARGETS):
        print(f"Usage: ./dev fuzz [SECONDS] [TARGET]...\nThe targets are {', '.join(TARGETS)}.", file=sys.stderr)
        return os.EX_USAGE
    subprocess.run([paths.TOP / "tests/tools/build.sh", "fuzz"], check=True)
    failed = False
    for name in arguments or TARGETS:
        corpus = seeds.BUILD / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        with prepared(name) as directory:
            status, said = fuzz(name, directory, corpus, f"-max_total_time={seconds}")
            failed |= bool(status)
            if status:
                print(f"{name} FAILED:\n{said[-8000:]}", flush=True)
                continue
            reached, lines = reach(name, directory)
        inputs = re.search(r"executed_units: (\d+)", said)[1]
        print(f"{name}: {inputs} inputs reached {reached} of {lines} lines ({100 * reached // lines}%)", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
