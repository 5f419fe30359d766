"""Damaged input gives a result or a clear error, and nothing else."""

import fuzz_targets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=4)


@pytest.mark.parametrize("target", fuzz_targets.TARGETS)
def test_mutations(target, demo):
    seeds = fuzz_targets.seeds(demo)[target]
    for seed in seeds:
        target(seed)

    @settings(max_examples=300)
    @given(st.sampled_from(seeds), EDITS)
    def check(data, edits):
        for where, removed, added in edits:
            at = int(where * len(data))
            data = data[:at] + added + data[at + removed :]
        fuzz_targets.attempt(target, data)

    check()


def test_the_first_module_opens(demo):
    """Otherwise its mutations would try little of the parser."""
    (text,) = fuzz_targets.seeds(demo)[fuzz_targets.stablehlo]
    assert fuzz_targets.stablehlo(text)
