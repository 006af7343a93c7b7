"""A hash of what objects hold, which is the same in another process and on another device."""

import dis
import hashlib
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

CHECKSUMS = 1021  # for a tensor; a prime, so that they do not fall in step with its rows
LITERAL = (
    str | bytes | int | float | complex | Enum | PurePath | np.generic | torch.dtype | range | slice
)
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def fingerprint_of(parts: Iterable[object], passed_over: Iterable[object] = ()) -> str:
    """It follows containers, attributes and closures, but not into what is `passed_over`."""
    digest, skipped = hashlib.sha256(), set(map(id, passed_over))
    seen: dict[int, tuple[int, object]] = {}  # holding an object keeps its id from another
    for part in parts:
        waiting = [part]
        cells: list[object] = []  # they go last, once it is known which are only state
        while waiting or cells:
            each = (waiting or cells).pop()
            if each is None or isinstance(each, LITERAL):
                label = repr(each)
            elif isinstance(each, Tensor):
                label = _summary(each)
            elif id(each) in skipped:
                label = "passed over"
            elif id(each) in seen:
                label = f"as {seen[id(each)][0]}"
            else:
                seen[id(each)] = len(seen), each
                contents = _contents(each)
                label = f"{type(each).__qualname__} of {len(contents)}"
                waiting += [item for item in contents if not isinstance(item, CellType)]
                cells += [item for item in contents if isinstance(item, CellType)]
                skipped.update(map(id, _assigned_cells(each)))
            digest.update(f"{label}\n".encode(errors="backslashreplace"))
    return digest.hexdigest()


def _assigned_cells(value: object) -> list[CellType]:
    """What a patch writes with `nonlocal` is left over from its last use, as in token merging."""
    if not isinstance(value, FunctionType) or not value.__closure__:
        return []
    assigned = {i.argval for i in dis.get_instructions(value) if i.opname == "STORE_DEREF"}
    cells = zip(value.__code__.co_freevars, value.__closure__, strict=True)
    return [cell for name, cell in cells if name in assigned]


def _summary(tensor: Tensor) -> str:
    """Sums of its bits, which wrap around exactly on any device and spare a copy from it."""
    if hasattr(tensor, "__tensor_flatten__"):  # a quantised one: its packed values and its scales
        return " ".join(_summary(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    values = tensor.detach().contiguous().flatten()
    if values.is_meta or not len(values):
        return str(tensor.shape)
    bits = values.view(INTEGERS[min(values.element_size(), 8)])
    rows, rest = bits.tensor_split([len(bits) // CHECKSUMS * CHECKSUMS])
    sums = torch.cat([rows.view(-1, CHECKSUMS).sum(0, dtype=bits.dtype), rest])
    return f"{tensor.dtype} {tensor.shape} {sums.cpu().numpy().tobytes().hex()}"


def _contents(value: Any) -> list[object]:
    match value:
        case Mapping():
            return [*value.keys(), *value.values()]
        case Set():
            return [*sorted(repr(each) for each in value if isinstance(each, LITERAL))]
        case list() | tuple():
            return list(value)
        case np.ndarray():
            return [value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            cells = value.__closure__ or ()
            return [
                value.__qualname__,
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                *cells,
            ]
        case CellType():
            with suppress(ValueError):  # a variable that was never set
                return [value.cell_contents]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case type():
            return [each.__qualname__ for each in value.__mro__]
        case ModuleType() | BuiltinFunctionType():
            return [value.__name__]
        case torch.Generator():
            return [value.initial_seed()]
    slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
    return [type(value), getattr(value, "__dict__", None), *slots]
