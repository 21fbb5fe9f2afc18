"""Where the source and the built files are. Tests ask here by name, so that moving a file changes no test.

    python3 -m tests.support.paths FLAVOUR NAME    prints built(NAME, FLAVOUR), for scripts
"""

import functools
import json
import pathlib
import sys

TOP = pathlib.Path(__file__).resolve().parents[2]
PRODUCT = ("common", "proto", "daemon", "client")


def build_directory(flavour):
    """tests/tools/build.sh lists the flavours."""
    return TOP / "build" / flavour


def targets(flavour):
    return json.loads((build_directory(flavour) / "meson-info/intro-targets.json").read_text())


@functools.cache
def outputs(flavour):
    return [pathlib.Path(name) for target in targets(flavour) for name in target["filename"]]


def only(found, what):
    if len(found) != 1:
        raise LookupError(f"Expected one {what}, and found {[str(path) for path in found]}")
    return found[0]


def built(name, flavour="sanitize"):
    """The program, library or other output of the build that has this file name."""
    return only([path for path in outputs(flavour) if path.name == name], f"{name} in build/{flavour}")


def library(flavour="sanitize"):
    """libgpuvalet, whose file name holds its version."""
    return only([path for path in outputs(flavour) if path.name.startswith("libgpuvalet.so")], "libgpuvalet.so")


def installed(name):
    """The file that `meson install` would install under this name."""
    plan = json.loads((build_directory("sanitize") / "meson-info/intro-installed.json").read_text())
    return only([pathlib.Path(path) for path, place in plan.items() if place.endswith(f"/{name}")], f"installed {name}")


def source(name):
    """The file of the product that has this name."""
    return only([path for folder in PRODUCT for path in (TOP / folder).rglob(name)], f"{name} in the source")


if __name__ == "__main__":
    print(built(sys.argv[2], sys.argv[1]))
