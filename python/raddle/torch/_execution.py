"""Calls a compiled part on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import cuda

import raddle

from ._graphs import fake
from ._partition import Part
from ._signature import Result
from ._sizes import as_python, symbols_in


def _draw_seed(device: torch.device) -> torch.Tensor:
    return torch.randint(-(2**63), 2**63 - 1, (), dtype=torch.int64, device=device)


def _restore_axes(stored: torch.Tensor, result: Result) -> torch.Tensor:
    order, axes = list(result.order or ()), range(len(result.layout[0]))
    units = [axis for axis in axes if axis not in order]
    return stored[(..., *[None] * len(units))].permute([*map((order + units).index, axes)])


class Runner:
    """What is the same wherever the tensors are. A subclass has `_launch`."""

    def __init__(self, part: Part, program: raddle.Program, place: torch.device) -> None:
        self._program, self._place, self._results = program, place, part.results
        slots = {node: i for i, node in enumerate(part.inputs)}
        self._arguments = [(slots.get(a.node), a.prepare) for a in part.arguments]
        self._sizes = [(slots[source.node], source.read) for source in part.sizes.values()]
        self._updated = [
            None if r.updates is None else slots[part.arguments[r.updates].node]
            for r in part.results
        ]
        self._dtypes = [getattr(fake(result.node), "dtype", None) for result in part.results]

        def layout(result: Result) -> Any:
            """The shape and strides to allocate, and the shape that the program sees."""
            shape, stride = result.layout
            is_known = set(symbols_in([*shape, *stride])) <= part.sizes.keys()
            if result.order is None or result.updates is not None or not is_known or 0 in stride:
                return None
            return shape, stride, tuple(shape[axis] for axis in result.order)

        self._layouts = as_python(list(part.sizes), tuple(map(layout, part.results)))

    def __call__(self, values: Sequence[Any]) -> tuple[list[Any], int]:
        """Returns the results, and the number of kernels launched."""
        arguments = [
            _draw_seed(self._place) if slot is None else prepare(values[slot])
            for slot, prepare in self._arguments
        ]
        layouts = self._layouts(*[read(values[slot]) for slot, read in self._sizes])
        results = [
            layout and self._allocate(layout[0], layout[1], dtype)
            for layout, dtype in zip(layouts, self._dtypes, strict=True)
        ]
        offered = [
            None if tensor is None or result.has_gaps else (tensor, layout[2])
            for tensor, layout, result in zip(results, layouts, self._results, strict=True)
        ]
        returned, launches = self._launch(arguments, offered)
        for i, (result, value) in enumerate(zip(self._results, returned, strict=True)):
            if (slot := self._updated[i]) is not None:
                results[i] = values[slot]
            elif result.order is None:
                results[i] = value
            elif value is not None:
                tensor = _restore_axes(torch.from_dlpack(value), result)
                results[i] = tensor.clone() if results[i] is None else results[i].copy_(tensor)
        return results, launches

    def _allocate(self, shape: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, stride, dtype=dtype, device=self._place)

    def _launch(self, arguments: list[Any], offered: list[Any]) -> tuple[list[Any], int]:
        """Returns None for a result that it wrote into the tensor that was offered for it."""
        raise NotImplementedError


class HostRunner(Runner):
    """Copies CPU tensors to the simulator and back."""

    def __init__(self, part: Part, program: raddle.Program, device: raddle.Device) -> None:
        super().__init__(part, program, torch.device("cpu"))
        self._device = device

    def _launch(self, arguments: list[Any], offered: list[Any]) -> tuple[list[Any], int]:
        detached = (a.detach() if isinstance(a, torch.Tensor) else a for a in arguments)
        results, statistics = self._program.run(*detached, device=self._device)
        return results, statistics.launches


class CachingAllocator:
    """PyTorch's, so that temporaries share its pool and show in its statistics."""

    def __init__(self, place: torch.device) -> None:
        self._place = place

    def allocate(self, size: int, stream: int) -> int:
        return int(cuda.caching_allocator_alloc(size, self._place, stream))

    def free(self, pointer: int, stream: int) -> None:
        cuda.caching_allocator_delete(pointer)


class DeviceRunner(Runner):
    """Queues the work on the current stream, with the tensors' own memory."""

    def __init__(
        self, part: Part, program: raddle.Program, device: raddle.Device, place: torch.device
    ) -> None:
        super().__init__(part, program, place)
        self._loaded, self._allocator = program.on(device), CachingAllocator(place)

    def _launch(self, arguments: list[Any], offered: list[Any]) -> tuple[list[Any], int]:
        out = [pair and (pair[0].data_ptr(), pair[1]) for pair in offered]
        results, statistics = self._loaded.launch(
            [(a.data_ptr(), a.shape) if isinstance(a, torch.Tensor) else a for a in arguments],
            stream=cuda.current_stream(self._place).cuda_stream,
            allocator=self._allocator,
            out=out,
        )
        pairs = zip(results, out, strict=True)
        return [None if given else result for result, given in pairs], statistics.launches
