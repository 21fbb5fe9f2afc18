#!/usr/bin/python3
"""./dev screenshot: runs in the guest, where it gives a few users jobs, and prints what `gpuvalet top` shows as SVG."""

import html
import json
import os
import re
import subprocess
import time

COLUMNS, ROWS = 92, 19
SPAN = 24  # seconds
CELL_WIDTH, LINE_HEIGHT, MARGIN = 8.4, 19, 14
BACKGROUND, FOREGROUND = "#1b1f27", "#d5dae3"
BOLD, DIM, DEFAULT_COLOUR = 1, 2, 39
COLOURS = {31: "#f47c7c", 32: "#7fd188", 33: "#e9c46a", 34: "#79b0ff", 35: "#d79bf0", 36: "#63d2dc"}

# The user, the GPU, MiB of VRAM, and seconds. Each starts when the job before it is running or waiting.
JOBS = (("alice", "0", 3000, 14), ("carol", "1.0", 600, 60), ("carol", "1.1", 600, 60), ("bob", "0", 4500, 60),
        ("carol", "1.2", 600, 17), ("carol", "1.3", 600, 7), ("alice", "0", 3000, 60))


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_status(predicate):
    command = ["timeout", "60", "gpuvalet", "status", "--json", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        status = next(filter(predicate, map(json.loads, follower.stdout)))
        follower.terminate()
    return status


def pids(status):
    held = [lease for gpu in status["gpus"] for lease in gpu["leases"]]
    return [lease["pid"] for lease in held + status["waiting"]]


def start_job(user, gpu, render_minor, mib, seconds):
    job = subprocess.Popen(["gpuvalet", "run", "-g", gpu, "--", "timeout", str(seconds), "gpu-holder",
                            f"/dev/dri/renderD{render_minor}", f"vram={mib}", "bind", "name=train"], user=user,
                           stdin=os.pipe()[0], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_status(lambda status: job.pid in pids(status))


def capture():
    """Returns the terminal's lines, with their colours as escape sequences."""
    for user in sorted({job[0] for job in JOBS}):
        run("useradd", user)
    wait_status(lambda status: all(gpu["state"] == "ready" for gpu in status["gpus"]))
    run("gpuvalet", "partition", "1", "QPX")
    minors = {gpu["id"]: gpu["render_minor"] for gpu in wait_status(bool)["gpus"]}
    run("tmux", "new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS),
        f"gpuvalet top --span {SPAN}s --interval 0.5s")
    for user, gpu, mib, seconds in JOBS:
        start_job(user, gpu, minors[gpu], mib, seconds)
    time.sleep(SPAN - 1)  # while the timeline fills
    return run("tmux", "capture-pane", "-p", "-e").splitlines()


def words(lines):
    """Yields the row, the column, the text and the escape codes in force for each word."""
    codes = set()
    for row, line in enumerate(lines):
        column = 0
        for escape, text in re.findall(r"\x1b\[([\d;]*)m|( +|[^ \x1b]+)", line):
            if text.strip():
                yield row, column, text, codes
            column += len(text)
            for code in [] if text else [int(number or 0) for number in escape.split(";")]:
                if code == DEFAULT_COLOUR or code in COLOURS:
                    codes = codes - COLOURS.keys()
                codes = codes | {code} if code else set()


def svg(lines):
    """Each word is placed and stretched to its cells, so the columns line up in any viewer's monospaced font."""
    width, height = round(COLUMNS * CELL_WIDTH + 2 * MARGIN), len(lines) * LINE_HEIGHT + 2 * MARGIN
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
           f'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" fill="{FOREGROUND}">')
    yield f'<rect width="100%" height="100%" rx="6" fill="{BACKGROUND}"/>'
    for row, column, text, codes in words(lines):
        style = "".join([f' fill="{COLOURS[code]}"' for code in codes & COLOURS.keys()] +
                        [' font-weight="bold"'] * (BOLD in codes) + [' opacity="0.6"'] * (DIM in codes))
        yield (f'<text x="{MARGIN + column * CELL_WIDTH:.1f}" y="{MARGIN + (row + 0.75) * LINE_HEIGHT:.0f}" '
               f'textLength="{len(text) * CELL_WIDTH:.1f}"{style}>{html.escape(text)}</text>')
    yield "</svg>"


if __name__ == "__main__":
    print(*svg(capture()), sep="\n")
