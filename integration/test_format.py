"""Artifacts that an earlier Raddle wrote still load, and give the same results."""

import lzma
from pathlib import Path

import numpy as np
import pytest

import raddle

VERSION_1 = lzma.decompress((Path(__file__).parent / "format" / "version1.so.xz").read_bytes())


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_version_1(arch):
    program, sim = raddle.load(VERSION_1), raddle.device(f"sim:{arch}")
    sim.register("reverse", lambda stream, x, n, out: out.copy_from(x.numpy()[::-1]))
    assert repr(program).startswith("<raddle.Program @main(tensor<?xf32>, tensor<128x128xf16>, f32")
    assert program.on(sim).arch == arch

    # The runtime takes another path once it has seen a call before.
    for _ in range(2):
        given = np.arange(3001, dtype=np.float32) % 3
        x, a = given.copy(), np.diag(np.tile(np.float16([3, 2]), 64))
        total, grown, power, element = program(x, a, 8.0, 2, device=sim)

        wanted = 8 * 3 * np.float32([0.5, 0.25, 4])[given.astype(int)][::-1]
        np.testing.assert_array_equal(grown, wanted)
        np.testing.assert_array_equal(x, given + wanted)
        assert total is x and element == x[2]
        wanted = a**5
        wanted[:, 5] = a[:, 1]
        np.testing.assert_array_equal(power, wanted)

    with pytest.raises(raddle.CheckError, match=r"version1.mlir:19:\d+: the scale is too small"):
        program(given, a, 0.5, 0, device=sim)
    with pytest.raises(raddle.CheckError, match="version1.mlir:27:"):
        program(np.float32([0, 3, 0]), a, 8.0, 0, device=sim)
