"""The `torch.compile` back end: AOTAutograd in front, and a compiled part for each graph behind."""

from __future__ import annotations

import collections
import functools
import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

import raddle

from ._decompositions import decompositions
from ._execution import DeviceRunner, HostRunner, Runner
from ._graphs import source_line
from ._importer import Tf32
from ._operators.table import name_of
from ._partition import Part, Partition, device_of, return_updated_inputs
from ._replay import share_seed

_counters = collections.Counter(graphs=0, launches=0, fallback_ops=0)
_reported: set[str] = set()


class UnsupportedOperatorError(raddle.Error):
    """A graph has an operator that Raddle lacks, and PyTorch may not run it."""


class FallbackWarning(UserWarning):
    """An operator that Raddle lacks runs in PyTorch."""


class SimulatorWarning(UserWarning):
    """CPU tensors run on the GPU simulator."""


def counters() -> dict[str, int]:
    """Totals for the process.

    `graphs` counts compiled graphs: forward, backward and each specialization. `launches` counts
    Raddle's kernels that ran. `fallback_ops` counts the nodes of those graphs left to PyTorch.
    """
    return dict(_counters)


def tf32_settings(device: torch.device) -> Tf32:
    if device.type != "cuda":
        return Tf32()
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    return Tf32(*(switch.fp32_precision == "tf32" for switch in switches))


def describe(reasons: Mapping[Node, str | None]) -> dict[str, str]:
    """For each operator that has a reason not to be compiled, a line that says why and where."""
    lines: dict[str, str] = {}
    for node, reason in reasons.items():
        if reason:
            name, place = name_of(node.target), source_line(node)
            lines.setdefault(
                name, f"\n  {name} ({reason})" + (" at {}:{}".format(*place) if place else "")
            )
    return lines


def _report_fallbacks(partition: Partition, strict: bool) -> None:
    lines = describe(partition.outside)
    if strict and lines:
        raise UnsupportedOperatorError("Raddle cannot compile:" + "".join(lines.values()))
    _counters["fallback_ops"] += sum(map(bool, partition.outside.values()))
    if fresh := "".join(line for name, line in lines.items() if name not in _reported):
        _reported.update(lines)
        warnings.warn("PyTorch runs what Raddle cannot compile:" + fresh, FallbackWarning, 1)


@functools.cache
def _simulator() -> raddle.Device:
    message = "CPU tensors run on Raddle's GPU simulator, which is for testing and is slow"
    warnings.warn(message, SimulatorWarning, 1)
    return raddle.device("sim")


def _load(
    part: Part, place: torch.device, dump: Path | None, options: Mapping[str, Any]
) -> Callable[..., Any]:
    name = f"graph_{hashlib.sha256(part.text.encode()).hexdigest()[:12]}.mlir"
    if dump is not None:
        dump.mkdir(parents=True, exist_ok=True)
        (dump / name).write_text(part.text)
    device = raddle.device(str(place)) if place.type == "cuda" else _simulator()
    program = raddle.compile(part.text, **{"name": name, "arch": device.arch, **options})
    runner: Runner = (
        DeviceRunner(part, program, device, place)
        if place.type == "cuda"
        else HostRunner(part, program, device)
    )

    def run_part(*values: Any) -> list[Any]:
        results, launches = runner(values)
        _counters["launches"] += launches
        return results

    return run_part


def _split_joint_graph(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    # The partitioner sees through `alias` only. Decomposing to it would break scan's gradient.
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.target = torch.ops.aten.alias.default
    share_seed(joint.graph)
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="raddle", options={...})` calls.

    The option `strict` makes an operator that Raddle lacks an error, and `dump` names a folder for
    the MLIR of each program. Other options go to `raddle.compile`. Inductor's modes change nothing.
    """
    rest = dict(options or {})
    strict, dump = rest.pop("strict", False), rest.pop("dump", None)
    # The backward graph is compiled later, when the settings may have changed.
    on_gpu = tf32_settings(torch.device("cuda"))

    def compile_graph(graph: GraphModule, _: Sequence[Any]) -> Any:
        partition = Partition(graph, on_gpu if device_of(graph.graph).type == "cuda" else Tf32())
        _report_fallbacks(partition, strict)
        linked = partition.link(lambda p: _load(p, partition.device, dump and Path(dump), rest))
        _counters["graphs"] += 1
        return make_boxed_func(linked.forward)

    def compile_inference(graph: GraphModule, examples: Sequence[Any]) -> Any:
        return_updated_inputs(graph.graph)
        return compile_graph(graph, examples)

    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=compile_graph,
        inference_compiler=compile_inference,
        decompositions=decompositions(),
        partition_fn=_split_joint_graph,
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled
