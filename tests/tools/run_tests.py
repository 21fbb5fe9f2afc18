"""./dev test: builds, then runs the suites under tests/, two jobs at a time, and counts their cases."""

import collections
import concurrent.futures
import json
import os
import re
import subprocess
import sys
import threading
import time

from tests.guest.machine import guest, machines
from tests.support import paths

SUITES = ("unit", "native", "packaging", "fuzz", "guest")
BUILDS = {"native": "sanitize", "packaging": "sanitize", "fuzz": "fuzz"}  # what each suite runs on the host
CASES = ("-m", "tests.tools.cases")
SANITIZED = paths.build_directory("sanitize")
SANITIZER_OPTIONS = {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}
JOBS = int(os.environ.get("GPUVALET_TEST_JOBS", 2))
JOB_TIMEOUT = 2400
FIRST_MACHINE = "mi300x"
FEW_CASES = 30  # a second boot would cost more than it saves
SLOW_WEIGHT = 8  # about how many ordinary cases take as long as a slow one
BOOT_WEIGHT = 4  # or as a boot does for each GPU


class Results:
    def __init__(self):
        self.counts = collections.Counter()
        self.failures = []
        self.lock = threading.Lock()

    def add(self, where, name, outcome, detail=None, seconds=0):
        if outcome == "skipped" and os.environ.get("CI") == "true":
            outcome, detail = "failed", f"CI allows no skip: {detail}"
        name = re.sub(r"^tests\.\w+\.", "", name)
        line = f"{dict(passed='ok', failed='FAILED', skipped='skip')[outcome]:6} {where}: {name}"
        if seconds >= 1:
            line += f" ({seconds:.0f} s)"
        with self.lock:
            self.counts[outcome] += 1
            if outcome == "failed":
                self.failures.append(f"{where}: {name}")
            print(line + "".join(f"\n       {text}" for text in (detail or "").splitlines()), flush=True)

    def add_reports(self, where, expected, lines):
        """Counts what cases.py reports. A case that it never reports has failed."""
        pending = list(expected)
        for line in lines:
            report = json.loads(line)
            fixture = report.pop("fixture", None)
            names = [name for name in pending if name.startswith(f"{fixture}.")] if fixture else [report.pop("name")]
            for name in names:
                self.add(where, name, **report)
            pending = [name for name in pending if name not in names]
        for name in pending:
            self.add(where, name, "failed", "It did not run to its end.")

    def finish(self):
        print("".join(f"\nFAILED {failure}" for failure in self.failures))
        skipped = f", {self.counts['skipped']} skipped" if self.counts["skipped"] else ""
        print(f"{self.counts['passed']} passed, {self.counts['failed']} failed{skipped}")
        return 1 if self.failures else 0


results = Results()


def run_unit_program(test, pattern):
    where = f"unit {test['name']}"
    done = subprocess.run(test["cmd"], cwd=test["workdir"] or SANITIZED, text=True, errors="replace", timeout=300,
                          env={**os.environ, **SANITIZER_OPTIONS, **test["env"], "CMOCKA_MESSAGE_OUTPUT": "stdout"},
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    cases = re.findall(r"\[ RUN      \] ([^\n]*)\n(.*?)\[ +(OK|FAILED|SKIPPED) +\] \1$", done.stdout, re.S | re.M)
    outcomes = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
    for name, output, word in cases:
        if word == "FAILED" or pattern.search(f"{test['name']}.{name}"):
            results.add(where, name, outcomes[word], output if word != "OK" else None)
    if not cases or done.returncode and not any(word == "FAILED" for _, _, word in cases):
        results.add(where, f"exit status {done.returncode}", "failed", done.stdout[-6000:])


def run_unit(pattern):
    guest.build("sanitize")
    tests = json.loads((SANITIZED / "meson-info/intro-tests.json").read_text())
    # FOLDER/NAME picks one program. Otherwise all must run, as only a run tells the names of a program's cases.
    for test in [test for test in tests if pattern.pattern == test["name"]] or tests:
        run_unit_program(test, pattern)


def list_cases(suite, pattern, with_slow):
    if BUILDS.get(suite) == "sanitize":  # these modules look programs up as they are imported
        guest.build("sanitize")
    cases = map(json.loads, guest.output_of(sys.executable, *CASES, suite).splitlines())
    return [{**case, "suite": suite} for case in cases
            if pattern.search(case["name"].split(".", 2)[2]) and (with_slow or not case["slow"])]


def run_on_host(suite, names):
    guest.build(BUILDS[suite])
    with subprocess.Popen(["timeout", str(JOB_TIMEOUT), sys.executable, *CASES, suite, *names], stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, env={**os.environ, **SANITIZER_OPTIONS}) as runner:
        results.add_reports(suite, names, runner.stdout)


def host_jobs(cases):
    """One job for each file."""
    files = collections.defaultdict(list)
    for case in cases:
        files[case["suite"], case["name"].rsplit(".", 2)[0]].append(case["name"])
    return [(suite, run_on_host, suite, names) for (suite, _), names in files.items()]


def run_guest(boot, bare, cases):
    where = f"{boot} (bare)" if bare else boot
    machine, _, kernel = boot.partition("@")
    volumes = {}
    for name in sorted({name for case in cases for name in case["volumes"]}):
        try:
            volumes[name] = guest.volume(name)
        except guest.Failure as error:
            for case in cases:
                if name in case["volumes"]:
                    results.add(where, case["name"], "skipped" if error.status == os.EX_UNAVAILABLE else "failed",
                              str(error))
            cases = [case for case in cases if name not in case["volumes"]]
    names = [case["name"] for case in cases]
    if names:
        script = f"exec python3 {' '.join(CASES)} guest {' '.join(names)}"
        with guest.Guest(machine, kernel, script.encode(), bare, volumes, capture=True,
                         timeout=JOB_TIMEOUT) as running:
            results.add_reports(where, names, running.output)
            running.wait()


def own_boot(case):
    """The volume that shares a boot with nothing else, if the case has one. The container engines are unpacked over the
    guest's own files, and a kubelet keeps running."""
    return next((name for name in ("containers", "kubernetes") if name in case["volumes"]), False)


def weight(boot, cases):
    gpus = len(machines.MACHINES[boot.partition("@")[0]].gpus)
    return gpus * BOOT_WEIGHT + sum(SLOW_WEIGHT if case["slow"] else 1 for case in cases)


def guest_jobs(cases, with_slow, only):
    boots = collections.defaultdict(list)
    # Those without the daemon go together, as each change between the two kinds costs a reset.
    for case in sorted(cases, key=lambda case: (case["last"], not case["daemon"])):
        for machine in case["machines"]:
            kernel = machine.partition("@")[2]
            if not (machine in only if only else not kernel or with_slow and kernel != machines.ONLY_BY_NAME):
                continue
            # In a long run, the first machine's slow cases would make one boot far longer than all the rest.
            apart = case["slow"] and machine == FIRST_MACHINE and (len(cases) > FEW_CASES or own_boot(case))
            boots[machine, case["bare"], apart, apart and own_boot(case)].append(case)
    # The longest go first, so that the last ones end together.
    ordered = sorted(boots.items(), key=lambda boot: -weight(boot[0][0], boot[1]))
    return [(machine, run_guest, machine, bare, cases) for (machine, bare, *_), cases in ordered]


def guarded(where, job, *arguments):
    try:
        return job(*arguments)
    except (guest.Failure, subprocess.SubprocessError, OSError, ValueError) as error:
        results.add(where, "the run itself", "failed", str(error))


def main(arguments):
    with_slow = "--all" in arguments
    only = [argument.removeprefix("--on=") for argument in arguments if argument.startswith("--on=")]
    arguments = [argument for argument in arguments if argument != "--all" and not argument.startswith("--on=")]
    suites = [arguments.pop(0)] if arguments and arguments[0] in SUITES else SUITES
    try:
        (pattern,) = map(re.compile, arguments or [""])
    except (ValueError, re.error):
        print("Usage: ./dev test [--all] [--on=MACHINE[@KERNEL]] [unit|native|packaging|fuzz|guest] [REGULAR_EXPRESSION]",
              file=sys.stderr)
        return os.EX_USAGE
    start = time.monotonic()
    cases = [case for suite in suites if suite != "unit"
             for case in guarded(suite, list_cases, suite, pattern, with_slow) or []]
    # The host's jobs are short, so they come last and keep both cores busy until the end.
    jobs = guest_jobs([case for case in cases if case["machines"]], with_slow, only)
    jobs += host_jobs([case for case in cases if not case["machines"]])
    if "unit" in suites:
        jobs.append(("unit", run_unit, pattern))
    with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
        list(pool.map(lambda job: guarded(*job), jobs))
    if not results.counts:
        results.add("tests", f"no case matches '{pattern.pattern}'", "failed")
    print(f"\nThat took {time.monotonic() - start:.0f} s.", end="")
    return results.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
