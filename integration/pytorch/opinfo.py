"""Runs PyTorch's own OpInfo samples through the back end, and compares with eager mode.

    opinfo.py results.jsonl [NAME...] [--dtype float32] [--samples 4] [--backward] [--dynamic]
    opinfo.py results.jsonl --table > docs/pytorch-operators.md

Each operator adds a line to the file, and one that is there is not run again unless it failed. The
exit status is 1 if any gave a wrong result or an error.
"""

from __future__ import annotations

import argparse
import collections
import json
import operator
import random
import sys
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from compare import strides
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from raddle.torch import _backend, _partition
from raddle.torch._decompositions import decompositions
from raddle.torch._operators import find_lowering

#: Their results are random or undefined. `test_random.py` checks the distributions.
UNREPEATABLE = """
    bernoulli cauchy empty empty_like empty_permuted empty_strided exponential geometric log_normal
    multinomial new_empty new_empty_strided nn.functional.alpha_dropout nn.functional.dropout
    nn.functional.dropout2d nn.functional.dropout3d nn.functional.feature_alpha_dropout
    nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d
    nn.functional.multi_head_attention_forward nn.functional.rrelu normal pca_lowrank rand_like
    randint randint_like randn randn_like resize_ resize_as_ svd_lowrank uniform
"""
TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 4e-2, torch.float32: 1e-4, torch.float64: 1e-9}
FAILURES = ("wrong", "error")
#: Why these differ. They are still counted.
CAUSES = {
    "native_layer_norm": "a row of one element has a gradient of 0, and a fused multiply-add "
    "leaves 5e-5",
    "logspace": "libdevice's `pow` gives 3 to the power of 1 an ulp too low, and that is truncated",
    "kthvalue": "of equal elements it names another, which PyTorch leaves open",
    "topk": "equal elements come in another order, which PyTorch leaves open",
}
STATUSES = ("compiled", "fallback", "untraceable", *FAILURES)
PAGE = """\
# PyTorch's operators

`integration/pytorch/opinfo.py --table` writes this page. It runs samples from the OpInfo database
of PyTorch {version} through [the back end](pytorch.md), on the simulator, and compares values and
strides with eager mode. Floats agree within 1e-4 (f32), 5e-3 (f16) or 4e-2 (bf16) of the wanted
value plus the tensor's root mean square, or plus 0.1 if that is less. For f16 and bf16, eager
mode's result in f32 is accepted too.

| run | entries | samples | compiled whole | with a fallback | untraceable | differ | error |
| --- | --- | --- | --- | --- | --- | --- | --- |
{rows}

An entry is untraceable if the `aot_eager` back end fails on it too. Random operators are left
out; their own tests compare distributions. Those that differ or fail:

{faults}

## The Core ATen set

{count} of its {total} operators compile. These ran in the samples:

{sampled}

These have a lowering or a decomposition, and no sample that reaches them:

{known}

These fall back:

{missing}

## Other operators that fall back

{others}

So does any operator on complex, sparse, quantized or 8-bit float tensors, and any custom operator.
"""
Record = dict[str, Any]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(str(op))
        return op(*args, **(kwargs or {}))


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def observe(call: Callable[..., Any], operands: Any, backward: bool) -> list[Any]:
    """The results, the gradients, and the operands as the call left them."""

    def copy(x: torch.Tensor) -> torch.Tensor:
        twin = torch.empty(0, dtype=x.dtype).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )
        return twin.requires_grad_(x.requires_grad)

    operands = pytree.tree_map_only(torch.Tensor, copy, operands)
    results = pytree.tree_leaves(call(operands))
    roots = [x for x in tensors_in(results) if x.requires_grad and x.is_floating_point()]
    leaves = [x for x in tensors_in(operands) if x.requires_grad]
    if backward and roots and leaves:
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.randn(root.shape, generator=seeded).to(root) for root in roots]
        gradients = torch.autograd.grad(roots, leaves, weights, materialize_grads=True)
        results += [gradient.contiguous() for gradient in gradients]
    return results + tensors_in(operands)


def difference(got: list[Any], want: list[Any]) -> str | None:
    for ours, theirs in zip(got, want, strict=True):
        tolerance = TOLERANCES.get(getattr(theirs, "dtype", torch.float32), 0)
        tolerance = 1e-4 if torch.is_tensor(theirs) and theirs.is_complex() else tolerance
        scale = 1.0
        if torch.is_tensor(theirs) and tolerance and theirs.layout is torch.strided:
            finite = theirs.detach()[theirs.isfinite()].abs().double()
            scale = max(float(finite.square().mean().sqrt()) if finite.numel() else 0, 0.1)
        try:
            torch.testing.assert_close(
                ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True
            )
        except AssertionError as error:
            return " ".join(str(error).split())
        if (
            torch.is_tensor(theirs)
            and theirs.layout is torch.strided
            and strides(ours) != strides(theirs)
        ):
            return f"the strides are {ours.stride()}, not {theirs.stride()}"
    return None


def in_float32(call: Callable[..., Any], dtype: torch.dtype) -> Callable[..., Any]:
    """Some of eager mode's CPU kernels round each step to the narrow type."""

    def cast(tree: Any, old: torch.dtype, new: torch.dtype) -> Any:
        return pytree.tree_map_only(
            torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, tree
        )

    return lambda samples: cast(call(cast(samples, dtype, torch.float32)), torch.float32, dtype)


def choose_samples(op: Any, options: argparse.Namespace) -> list[Any]:
    torch.manual_seed(options.seed)
    samples = [
        (sample.input, sample.args, sample.kwargs)
        for sample in op.sample_inputs("cpu", options.dtype, requires_grad=options.backward)
        if not sample.kwargs.get("dropout_p")
    ]
    samples = [s for s in samples if all(x.layout is torch.strided for x in tensors_in(s))]
    return random.Random(options.seed).sample(samples, min(options.samples, len(samples)))


def check(op: Any, options: argparse.Namespace) -> Record:
    """Compiles all the samples as one function, since a compilation costs more than a kernel."""
    function = op.get_op()

    def call(samples: Any) -> Any:
        return [function(first, *rest, **named) for first, rest, named in samples]

    samples, partitions = choose_samples(op, options), []
    with Recorder() as recorder:
        want = observe(call, samples, options.backward)

    def partition(*arguments: Any) -> Any:
        partitions.append(_partition.Partition(*arguments))
        return partitions[-1]

    def run(backend: str) -> list[Any]:
        torch.compiler.reset()
        compiled = torch.compile(call, backend=backend, fullgraph=True, dynamic=options.dynamic)
        return observe(compiled, samples, options.backward)

    try:
        with mock.patch.object(_backend, "Partition", partition):
            got = run("raddle")
        fault = difference(got, want)
        if fault and options.dtype in (torch.float16, torch.bfloat16):
            wide = observe(in_float32(call, options.dtype), samples, options.backward)
            faults = (
                difference([ours], [exact]) and difference([ours], [narrow])
                for ours, narrow, exact in zip(got, want, wide, strict=True)
            )
            fault = next(filter(None, faults), None)
        status = "wrong" if fault else "compiled"
    except Exception as error:
        status, fault = "error", " ".join(str(error).split())[:300]
        if options.verbose:
            traceback.print_exc()
    if fault:
        try:
            is_ours = difference(run("aot_eager"), want) is None
        except Exception:
            is_ours = status == "wrong"
        return {"status": status if is_ours else "untraceable", "fault": fault}
    left = sorted({name for p in partitions for name in _backend.describe(p.outside)})
    lowered = {str(n.target) for p in partitions for n in p.nodes if n not in p.outside}
    status = "fallback" if left else "compiled"
    seen = sorted(lowered if left else lowered | recorder.seen)
    return {"status": status, "samples": len(samples), "left": left, "operators": seen}


def entries(dtype: torch.dtype, backward: bool) -> list[Any]:
    return [
        op
        for op in common_methods_invocations.op_db
        if op.name not in UNREPEATABLE.split()
        and not op.name.startswith("jiterator")  # It needs a GPU.
        and dtype in (op.supported_backward_dtypes if backward else op.supported_dtypes)("cpu")
        and (op.supports_autograd or not backward)
    ]


def sweep(options: argparse.Namespace, records: dict[str, Record]) -> bool:
    dtype, is_sound = str(options.dtype).removeprefix("torch."), True
    mode = dtype + " backward" * options.backward + " dynamic" * options.dynamic
    for op in entries(options.dtype, options.backward):
        key = f"{op.full_name} {mode} {options.seed}"
        is_done = key in records and records[key]["status"] not in FAILURES
        if is_done or (options.names and op.name not in options.names):
            continue
        record = {"key": key, "name": op.full_name, "mode": mode, **check(op, options)}
        is_sound &= record["status"] not in FAILURES
        print(key, record["status"], record.get("fault") or " ".join(record["left"]), flush=True)
        with options.file.open("a") as file:
            print(json.dumps(record), file=file)
    return is_sound


def core_operators() -> list[str]:
    names = torch._C._dispatch_get_all_op_names()
    found = set()
    for name in (name.removeprefix("aten::") for name in names if name.startswith("aten::")):
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if torch.Tag.core in op.tags:
            found.add(str(op))
    return sorted(found)


def paragraph(names: Iterable[str]) -> str:
    short = sorted({name.removeprefix("aten.").removesuffix(".default") for name in names})
    return textwrap.fill(", ".join(f"`{name}`" for name in short), 110) or "None."


def print_table(records: list[Record]) -> None:
    """An operator compiles if some sample ran through it, right and with nothing left over."""
    core = set(core_operators())
    passed = {name for record in records for name in record.get("operators", ())}
    left = {name for record in records for name in record.get("left", ())}
    known = {
        name
        for name in core - passed - left
        if (op := operator.attrgetter(name)(torch.ops)) in decompositions()
        or find_lowering(op)
        or name.startswith("aten.sym_")
    }
    rows = []
    for mode in sorted({record["mode"] for record in records}):
        runs = [record for record in records if record["mode"] == mode]
        counts = collections.Counter(record["status"] for record in runs)
        known_entries = len(entries(getattr(torch, mode.split()[0]), "backward" in mode))
        samples = sum(record.get("samples", 0) for record in runs)
        cells = [mode, f"{len(runs)} of {known_entries}", samples, *(counts[s] for s in STATUSES)]
        rows.append("| " + " | ".join(map(str, cells)) + " |")
    faults = [
        f"- `{r['name']}`, {r['mode']}: {CAUSES.get(r['name'], r['fault'])}"
        for r in records
        if r["status"] in FAILURES
    ]
    print(
        PAGE.format(
            version=torch.__version__,
            rows="\n".join(rows),
            faults="\n".join(faults) or "None.",
            count=len(core & passed) + len(known),
            total=len(core),
            sampled=paragraph(core & passed),
            known=paragraph(known),
            missing=paragraph(core - passed - known),
            others=paragraph(left - core - passed),
        ),
        end="",
    )


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default="float32")
    parser.add_argument("--samples", type=int, default=4, help="the most for one operator")
    parser.add_argument("--seed", type=int, default=0)
    for flag in ("--backward", "--dynamic", "--table", "--verbose"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args(words)
    lines = options.file.read_text().splitlines() if options.file.exists() else []
    records = {record["key"]: record for record in map(json.loads, lines)}
    if options.table:
        print_table(list(records.values()))
        return 0
    warnings.simplefilter("ignore")
    # Dynamo cannot trace how OpInfo fixes the seed, which no sample here needs.
    common_methods_invocations.wrapper_set_seed = lambda op, *rest, **named: op(*rest, **named)
    return int(not sweep(options, records))


if __name__ == "__main__":
    sys.exit(main())
