"""Random trees and policies on disk, checked against the resolver's model: docs/fuzzing.md."""

import os
from subprocess import PIPE

import pytest
from kernel import needs_landlock
from world import CHECKOUT, Process

LIVE = os.environ.get("NSBOX_LIVE", CHECKOUT / "build/live")
CASES = 100


def probed(*words):
    """Run the live mode, and return how many sandboxes it started and probed."""
    with Process([LIVE, *map(str, words)], stdout=PIPE, stderr=PIPE, text=True) as process:
        return int(process.finish(timeout=300).ok().split()[0])


@pytest.mark.parametrize("flags, first_seed", [
    ([], 1), (["--events"], 1 + CASES),
    pytest.param(["--events", "--namespaces=no"], 1 + 2 * CASES, marks=needs_landlock),
])
def test_the_kernel_agrees_with_the_model(tools, flags, first_seed):
    # Each case runs as a user and as root, and most of them start.
    assert probed(*flags, tools / "nsbox", first_seed, CASES) > CASES


def test_the_seed_scenarios_hold_on_disk(tools):
    scenarios = sorted((CHECKOUT / "fuzz/corpus/resolver").iterdir())
    assert probed("--events", tools / "nsbox", *scenarios) > len(scenarios)
