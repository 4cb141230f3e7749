"""Read what a BatchTracker is given for its cameras: one stacked array, or an item for each."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tracker._contract.batch import Views
from tracker._contract.inputs import Image
from tracker._inputs.images import describe_size
from tracker._runtime.arrays import Array, DeviceArray, Stack, item_of, repeated
from tracker._runtime.interop import as_array

_Item = TypeVar("_Item")
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
_SIGNATURE = operator.attrgetter("shape", "strides", "dtype")
_UINT8 = np.dtype(np.uint8)

Reader = Callable[[str, Any], Image]  # takes a name for messages


def read_views(name: str, given: Any, cameras: int, read: Reader, backend: str) -> Views:
    items = _stack_or_items(name, given, cameras)
    if isinstance(given, np.ma.MaskedArray) and given.ndim > 2:
        items = list(given)
    if not isinstance(items, list):
        if len(items.shape) < 3:
            raise ValueError(
                f"{name} has shape {items.shape}; a stack of images is (cameras, height, width), "
                "with any channels last. For one image, pass a list of one"
            )
        if backend == "cuda":
            first = read(f"{name}[0]", item := item_of(items, 0))._replace(name=name)
            if first.pixels is item:
                return _stacked(first, items)
            if type(items) is DeviceArray or np.may_share_memory(first.pixels, items):
                return _stacked(first, repeated(first.pixels, cameras, items.strides[0]))
        items = [item_of(items, camera) for camera in range(cameras)]
    elif backend == "cuda" and _are_alike(items):
        first = read(f"{name}[0]", items[0])
        if first.pixels is items[0]:
            return _stacked(first._replace(name=name), items)
    images = [None if item is None else read(f"{name}[{i}]", item) for i, item in enumerate(items)]
    return _listed(name, images)


def read_masks(given: Any, cameras: int, read: Reader, backend: str) -> Views | None:
    """One mask may serve every camera."""
    if is_array(given):
        given = as_array("mask", given)
        shape = given.shape
        if len(shape) == 2 or (len(shape) == 3 and 1 in (shape[0], shape[2])):
            mask = read("mask", given)
            if backend == "cuda":
                return _stacked(mask, repeated(mask.pixels, cameras, 0))
            return _listed("mask", [mask] * cameras)
    masks = read_views("mask", given, cameras, read, backend)
    return masks if masks.size else None


def read_each(name: str, given: Any, cameras: int, read: Callable[[int, Any], _Item]) -> list[Any]:
    """Return `read(camera, item)` for each item that is not None, naming the camera in errors."""
    items = _stack_or_items(name, given, cameras)
    if not isinstance(items, list):
        items = [item_of(items, camera) for camera in range(cameras)]
    values = []
    for camera, item in enumerate(items):
        try:
            values.append(None if item is None else read(camera, item))
        except (TypeError, ValueError) as error:
            raise type(error)(f"camera {camera}: {error}") from None
    return values


def is_array(given: Any) -> bool:
    if type(given) is np.ndarray:
        return bool(given.dtype != object)
    return any(hasattr(type(given), name) or hasattr(given, name) for name in _ARRAY_PROTOCOLS)


def _stack_or_items(name: str, given: Any, cameras: int) -> Array | list[Any]:
    items: Array | list[Any]
    if type(given) is DeviceArray or (type(given) is not list and is_array(given)):
        items = as_array(name, given)
        if items.shape[:1] == (cameras,):
            return items
        has = f"shape {items.shape}"
    elif isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping, set)):
        items = list(given)
        if len(items) == cameras:
            return items
        has = f"{len(items)} items"
    else:
        raise TypeError(f"{name} must be a list or a stacked array, not {type(given).__name__}")
    raise ValueError(
        f"{name} has {has}, but must have one item for each of the {cameras} cameras; "
        "in a list, None stands for a camera that has none"
    )


def _are_alike(items: list[Any]) -> bool:
    """Whether they are contiguous NumPy arrays of one signature, so that one check serves all."""
    if set(map(type, items)) != {np.ndarray} or not items[0].flags.c_contiguous:
        return False
    return len(set(map(_SIGNATURE, items))) == 1


def _stacked(first: Image, stack: Stack) -> Views:
    return Views(
        first.name, first.size, first.pixels.dtype, first.value_range, (), stack, first.rgb
    )


def _listed(name: str, images: Sequence[Image | None]) -> Views:
    given = list(filter(None, images))
    if not given:
        return Views(name, None, _UINT8, None, images)
    first = given[0]
    shape, dtype = first.pixels.shape[:2], first.pixels.dtype
    for image in given:
        pixels = image.pixels
        if pixels.shape[:2] != shape:
            advice = "use one BatchTracker for each size" if name == "frames" else "they must match"
            raise ValueError(
                f"{image.name} is {describe_size(image.size)} but {first.name} is "
                f"{describe_size(first.size)}; {advice}"
            )
        if pixels.dtype != dtype and name == "mask":
            raise ValueError(
                f"{image.name} and {first.name} cannot share a launch, as they would be converted "
                "in different ways; put both on the host, or both on the GPU with one type"
            )
    if any(
        (image.pixels.dtype, image.value_range) != (dtype, first.value_range) for image in given
    ):
        return Views(name, first.size, None, None, images)
    return Views(name, first.size, dtype, first.value_range, images)
