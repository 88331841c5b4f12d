"""Compiles a `torch.export` program, weights included, into an artifact."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

import raddle

from ._backend import UnsupportedOperatorError, describe, tf32_settings
from ._decompositions import decompositions
from ._graphs import defines_size, fake, is_arithmetic, is_view
from ._importer import Context, Importer
from ._partition import device_of
from ._signature import find_sources
from ._sizes import SYMBOLIC


def _held_tensors(program: ExportedProgram, placeholders: dict[str, Node]) -> dict[Node, Any]:
    held = program.state_dict | program.constants
    return {
        placeholders[spec.arg.name]: held[spec.target]
        for spec in program.graph_signature.input_specs
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    }


def _write_updates(program: ExportedProgram, placeholders: dict[str, Node]) -> list[Node]:
    """Spells mutations as `torch.compile` does, and returns what they write."""
    signature, output = program.graph_signature, program.graph.output_node()
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    targets = []
    for spec, value in zip(signature.output_specs, output.args[0], strict=True):
        if spec.kind.name.endswith("MUTATION"):
            targets.append(placeholders[names[spec.target]])
            with program.graph.inserting_before(output):
                update = program.graph.call_function(
                    torch.ops.aten.copy_.default, (targets[-1], value)
                )
            update.meta["val"] = fake(targets[-1])
    return targets


def export(
    program: ExportedProgram, path: str | os.PathLike[str] | None = None, **options: Any
) -> raddle.Program:
    """Compiles what `torch.export.export` returned, and saves it at `path` if there is one.

    The arguments are the flattened inputs, then the buffers that the program mutates, then an i64
    seed of rank 0 if it draws random numbers. The results are the flattened outputs, then whatever
    it mutated, which is updated in place. All are dense and row-major. Other weights and buffers
    are compiled in. `options` go to `raddle.compile`.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"export takes the result of torch.export.export, not {type(program)}")
    program = program.run_decompositions(dict(decompositions()))
    graph, signature = program.graph, program.graph_signature
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    held, mutated = _held_tensors(program, placeholders), _write_updates(program, placeholders)
    frozen = {node: tensor for node, tensor in held.items() if node not in mutated}

    def varies(node: Any) -> bool:
        return isinstance(node, Node) and isinstance(fake(node), (torch.Tensor, *SYMBOLIC))

    inputs = [node for node in placeholders.values() if node not in held and varies(node)]
    inputs += [node for node in held if node in mutated]
    outputs = zip(signature.output_specs, graph.output_node().args[0], strict=True)
    wanted = [
        node for spec, node in outputs if spec.kind is OutputKind.USER_OUTPUT and varies(node)
    ]
    nodes = [n for n in graph.nodes if n.op == "call_function"]

    device = device_of(graph)
    context = Context(device, tf32_settings(device), find_sources(inputs), frozen, row_major=True)
    importer = Importer(
        context, [n for n in nodes if (defines_size(n) if is_view(n) else not is_arithmetic(n))]
    )
    text = importer.run(wanted, inputs, program.range_constraints)
    if importer.refused:
        lines = describe(importer.refused).values()
        raise UnsupportedOperatorError("Raddle cannot compile:" + "".join(lines))
    compiled = raddle.compile(text, **{"name": "exported.mlir", **options})
    if path is not None:
        compiled.save(path)
    return compiled
