"""The benchmark still runs. Its figures are not judged here."""

import subprocess
import sys
from pathlib import Path


def rows_of(*args):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *args, "--quick"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def test_both_parts_print_their_tables():
    compared = rows_of("compare", "short")
    assert [row[1] for row in compared[:2]] == ["plain FastAPI", "Tailrace, stream_agent"]
    assert all(float(row[2]) > 0 for row in compared)

    [scaled] = rows_of("scale", "keys")
    assert scaled[:2] == ["keys", "2 turns, each with its own keys"]
