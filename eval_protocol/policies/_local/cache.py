"""Keys and values that grow, shrink and merge in place. transformers' own are copied whole at every token."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

_FEWEST_SPARE_COLUMNS = 32


class Window:
    """Some rows and columns of a larger tensor, whose shape is [rows, heads, columns, features]."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self._rows, self._start, self._end = tensor.shape[0], 0, tensor.shape[2]

    @property
    def view(self) -> Any:
        return self._tensor[: self._rows, :, self._start : self._end]

    def append(self, columns: Any) -> None:
        count = columns.shape[2]
        self._reserve(self._rows, 0, count)
        self._tensor[: self._rows, :, self._end : self._end + count] = columns
        self._end += count

    def add_rows(self, rows: Any) -> None:
        """Their last columns line up with ours, and what is left of the narrower side is zero."""
        count, width = rows.shape[0], rows.shape[2]
        wider = max(0, width - (self._end - self._start))
        self._reserve(self._rows + count, wider, 0)
        if wider:
            self._tensor[: self._rows, :, self._start - wider : self._start] = 0
            self._start -= wider
        added = self._tensor[self._rows : self._rows + count]
        added[:, :, self._start : self._end - width] = 0
        added[:, :, self._end - width : self._end] = rows
        self._rows += count

    def shrink(self, moves: Iterable[tuple[int, int]], rows: int, width: int) -> None:
        """Keep the first `rows` and the last `width` columns, once each move has put a row in another's place."""
        self._start = self._end - width
        view = self.view
        for source, target in moves:
            view[target] = view[source]
        self._rows = rows

    def _reserve(self, rows: int, left: int, right: int) -> None:
        old = self._tensor
        if rows > old.shape[0] or left > self._start or self._end + right > old.shape[2]:
            view, end = self.view, left + self._end - self._start
            columns = end + right + max(_FEWEST_SPARE_COLUMNS, end // 8)
            self._tensor = old.new_empty(rows, old.shape[1], columns, old.shape[3])
            self._tensor[: self._rows, :, left:end] = view
            self._start, self._end = left, end


class _Layer(DynamicLayer):  # type: ignore[misc]
    def __init__(self, keys: Window, values: Window) -> None:
        super().__init__()
        self.windows = keys, values
        self.refresh()
        self.dtype, self.device, self.is_initialized = self.keys.dtype, self.keys.device, True

    def refresh(self) -> None:
        self.keys, self.values = (window.view for window in self.windows)

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        self.windows[0].append(key_states)
        self.windows[1].append(value_states)
        self.refresh()
        return self.keys, self.values


def is_plain(cache: Any) -> bool:
    """Sliding windows and recurrent layers hold state that cannot be padded, cut or joined."""
    return type(cache) is DynamicCache and all(
        type(layer) is DynamicLayer and layer.keys is not None and layer.keys.dim() == 4 for layer in cache.layers
    )


class PlainCache:
    """Of a model in which every layer attends to the whole past. `tensors` are the keys and values, layer by layer."""

    def __init__(self, like: Any, tensors: Sequence[Any]) -> None:
        self.for_model = copy.copy(like)
        self.for_model.layers = [_Layer(*map(Window, pair)) for pair in zip(tensors[::2], tensors[1::2], strict=True)]

    @property
    def tensors(self) -> list[Any]:
        return tensors_of(self.for_model)

    def packed(self, rows: list[int], width: int) -> Any:
        """A copy of the last `width` columns of some rows."""
        packed = new_packed(tensors := self.tensors, len(rows), width)
        index = torch.tensor(rows, device=packed.device)
        for part, tensor in zip(unpacked(packed, tensors), tensors, strict=True):
            part.copy_(tensor[index.to(tensor.device), :, -width:])
        return packed

    def add_rows(self, other: "PlainCache") -> None:
        for mine, theirs in zip(self.for_model.layers, other.for_model.layers, strict=True):
            mine.windows[0].add_rows(theirs.keys)
            mine.windows[1].add_rows(theirs.values)
            mine.refresh()

    def shrink(self, moves: Sequence[tuple[int, int]], rows: int, width: int) -> None:
        for layer in self.for_model.layers:
            for window in layer.windows:
                window.shrink(moves, rows, width)
            layer.refresh()


def new_packed(like: Sequence[Any], rows: int, width: int) -> Any:
    """Zeros of the shape [rows, columns, the heads and features of all layers]."""
    dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in like})
    return like[0].new_zeros(rows, width, sum(tensor.shape[1] * tensor.shape[3] for tensor in like), dtype=dtype)


def unpacked(packed: Any, like: Sequence[Any]) -> list[Any]:
    """Views of it, in a cache's own shapes."""
    parts = packed.split([tensor.shape[1] * tensor.shape[3] for tensor in like], dim=2)
    return [part.unflatten(2, (tensor.shape[1], -1)).transpose(1, 2) for part, tensor in zip(parts, like, strict=True)]


def tensors_of(cache: Any) -> list[Any]:
    """The keys and values of those layers that have any."""
    layers = [layer for layer in getattr(cache, "layers", ()) if getattr(layer, "keys", None) is not None]
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]
