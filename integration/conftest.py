"""The fixtures of the integration tests."""

import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("harness")

from harness import Raddle  # noqa: E402


@pytest.fixture
def raddle(tmp_path):
    return Raddle(tmp_path)


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that a failure repeats."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The Python package's cache: empty, and never the user's."""
    folder = tmp_path_factory.mktemp("cache") / "raddle"
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(folder))
    return folder
