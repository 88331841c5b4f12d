"""A part of the OpInfo sweep, with one or two entries for each family of lowerings."""

import json

import opinfo
import pytest

NAMES = """
    addbmm argmin as_strided cat cdist cummax diagonal_scatter div flip gather index_reduce
    masked_scatter median nn.functional.adaptive_avg_pool3d nn.functional.conv_transpose1d
    nn.functional.group_norm nn.functional.max_pool3d nn.functional.pad nn.functional.pdist pow
    repeat searchsorted slice_scatter unfold var_mean
"""


@pytest.mark.parametrize("mode", [["--backward"], ["--dtype", "int64"]], ids=" ".join)
def test_samples_agree_with_eager_mode(tmp_path, mode):
    results = tmp_path / "results.jsonl"
    assert opinfo.main([str(results), *NAMES.split(), "--samples", "2", *mode]) == 0
    statuses = [json.loads(line)["status"] for line in results.read_text().splitlines()]
    assert len(statuses) > 20 and set(statuses) == {"compiled"}
