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
LACKING = {"_cdist_backward", "_pdist_backward", "masked_scatter_backward"}
LACKING |= {f"replication_pad{rank}d_backward" for rank in (1, 2, 3)}


@pytest.mark.parametrize("mode", [["--backward"], ["--dtype", "int64"]], ids=" ".join)
def test_samples_agree_with_eager_mode(tmp_path, mode):
    results = tmp_path / "results.jsonl"
    assert opinfo.main([str(results), *NAMES.split(), "--samples", "2", *mode]) == 0
    records = [json.loads(line) for line in results.read_text().splitlines()]
    assert len(records) > 20 and all("fault" not in record for record in records)
    assert {name.split(".")[1] for record in records for name in record["left"]} <= LACKING
