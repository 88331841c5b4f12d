"""Random numbers differ from eager mode's, so these check their distributions and their seeding."""

import numpy as np
import torch
import torch.nn.functional as F
from compare import assert_same, compiled

import raddle
from raddle.torch._generic import generate_many
from raddle.torch._ir import Function
from raddle.torch._layout import store
from raddle.torch._operators.random import philox
from raddle.torch._scalars import constant

COUNT = 20_000


def test_philox_gives_the_published_words():
    """The answer for the digits of pi, from the known-answer tests of Random123."""
    function = Function(resolve=None)
    given = 0x299F31D0_A4093822, 0x85A308D3_243F6A88, 0x03707344_13198A2E
    with function.building():
        words = generate_many(
            [1], [torch.int64] * 4, lambda _: philox(*(constant(n, torch.uint64) for n in given))
        )
        text = function.finish(list(map(store, words)), [""] * 4)
    got = np.concatenate(raddle.compile(text)(device="sim"))
    assert got.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def draw(x):
    return {
        "rand": torch.rand_like(x),
        "half": torch.rand(COUNT, dtype=torch.bfloat16),
        "randn": torch.randn(COUNT),
        "double": torch.randn(COUNT, dtype=torch.float64),
        "normal": torch.normal(x + 3, 2.0),
        "uniform": x.clone().uniform_(-2, 5),
        "exponential": x.clone().exponential_(3),
        "cauchy": x.clone().cauchy_(),
        "geometric": x.clone().geometric_(0.3),
        "log_normal": x.clone().log_normal_(),
        "bernoulli": torch.bernoulli(x + 0.2),
        "randint": torch.randint(-3, 9, (COUNT,)),
        "dropout1d": F.dropout1d(x[:, None] + 1, 0.3)[:, 0],
        "alpha_dropout": F.alpha_dropout(x + 1, 0.3, training=True),
    }


def test_distributions():
    x = torch.zeros(COUNT)
    ours, theirs = compiled(draw)(x), draw(x)
    for name, want in theirs.items():
        got, want = (
            sample.double().round(decimals=4).sort().values for sample in (ours[name], want)
        )
        # Kolmogorov and Smirnov's distance, which exceeds this once in a million times.
        below = [torch.searchsorted(sample, want, right=True) for sample in (got, want)]
        assert (below[0] - below[1]).abs().max() / COUNT < 2.7 * (2 / COUNT) ** 0.5, name
    assert ours["half"].max() < 1


def test_permutation():
    first, second = compiled(lambda x: (torch.randperm(300) + x, torch.randperm(300)))(
        torch.tensor(0)
    )
    assert first.sort().values.tolist() == list(range(300))
    assert (first == second).sum() < 10


def test_dropout_is_seeded_and_keeps_its_mask():
    drop = compiled(lambda x: (F.dropout(x, 0.3), F.dropout(x, 0.3)))
    x = (torch.rand(100, 200) + 1).t().requires_grad_()
    torch.manual_seed(5)
    (a, b), (c, _) = drop(x), drop(x)
    assert_same(torch.autograd.grad(a.sum(), x), (a != 0) / 0.7)
    for other, chance in [(a, 0.7), (b, 0.49), (c, 0.49), (a.roll(1), 0.49)]:
        assert abs((a * other != 0).float().mean() - chance) < 0.02
    torch.manual_seed(5)
    assert torch.equal(drop(x)[0], a)


def test_each_trip_of_a_loop_draws_anew():
    def walk(x):
        return torch.while_loop(
            lambda i, x: i < 9, lambda i, x: (i + 1, x + torch.randn_like(x)), (x.sum(), x)
        )[1]

    assert abs(compiled(walk)(torch.zeros(4000)).std() - 3) < 0.2


def test_checkpoint_replays_its_dropout():
    def block(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: F.dropout(x, 0.5).square(), x, use_reentrant=False
        )

    x = (torch.rand(500) + 1).requires_grad_()
    y = compiled(block)(x)
    assert_same(torch.autograd.grad(y.sum(), x), 8 * x * (y != 0))
