"""Lists or runs the unittest cases of one suite, and reports each as a line of JSON.

    cases.py SUITE            lists those under tests/SUITE, with the guests that they ask for
    cases.py SUITE NAME...    runs those

It runs on the host or in the guest, and run_tests.py reads its reports.
"""

import json
import os
import sys
import time
import unittest

from tests.support import paths

# Whatever the cases and their children print must not be taken for a report.
REPORTS = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


def report(**fields):
    print(json.dumps(fields), file=REPORTS)


class Result(unittest.TestResult):
    """Gives each case one outcome, however many of its subtests and clean-ups fail."""

    running = False

    def startTest(self, test):
        self.running, self.problems, self.skip, self.start = True, [], None, time.monotonic()

    def stopTest(self, test):
        self.running = False
        outcome = "failed" if self.problems else "skipped" if self.skip else "passed"
        detail = "\n".join(self.problems) or self.skip
        report(name=test.id(), outcome=outcome, detail=detail, seconds=time.monotonic() - self.start)

    def fail(self, test, detail):
        if not self.running:  # a class's or module's fixture
            report(name=test.id(), outcome="failed", detail=detail, seconds=0)
            return
        if not self.problems and hasattr(test, "diagnostics"):
            try:
                detail += "\n" + test.diagnostics()
            except Exception as error:
                detail += f"\nNo diagnostics: {error!r}"
        self.problems.append(detail)

    def addError(self, test, err):
        self.fail(test, self._exc_info_to_string(err, test))

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.fail(test, f"{subtest}\n{self._exc_info_to_string(err, test)}")

    def addUnexpectedSuccess(self, test):
        self.fail(test, "It was expected to fail.")

    def addExpectedFailure(self, test, err):
        self.skip = "it is expected to fail"

    def addSkip(self, test, reason):
        if self.running:
            self.skip = reason
        else:  # unittest names the fixture "setUpClass (module.Class)"
            report(fixture=test.id().partition("(")[2].rstrip(")"), outcome="skipped", detail=reason)


def flatten(suite):
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def main(suite, *names):
    loader = unittest.TestLoader()
    if names:
        loader.loadTestsFromNames(names).run(Result())
        return
    files = sorted((paths.TOP / "tests" / suite).rglob("test_*.py"), key=lambda path: path.name)
    modules = [".".join(path.relative_to(paths.TOP).with_suffix("").parts) for path in files]
    cases = list(flatten(loader.loadTestsFromNames(modules)))
    if loader.errors:
        sys.exit("\n".join(loader.errors))
    for case in cases:
        method = getattr(case, case.id().rpartition(".")[2])
        report(name=case.id(), **{key: hasattr(case, key) or hasattr(method, key) for key in ("slow", "last")},
               **{key: getattr(case, key, None) for key in ("machines", "bare", "volumes", "daemon")})


if __name__ == "__main__":
    main(*sys.argv[1:])
