"""These tests need PyTorch: `./dev test-torch` runs them."""

import pytest
import torch

pytest.register_assert_rewrite("compare")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:CPU tensors run on Raddle")
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning:torch")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_num_threads(1)
