"""Resize [height, width, channels] arrays as `tf.image.resize` does, or with one of Pillow's filters.

TensorFlow samples a fixed number of neighbours around each new pixel's centre, and gives float32. Pillow widens its
filter when it shrinks an image (antialiasing), and rounds 8-bit pixels.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

from tfsh._values.tensor import Array

ResizeMethod = str | Image.Resampling  # one of TensorFlow's by name, or a filter of Pillow
_Taps = list[tuple[Array, Array]]  # for each neighbour that is sampled: its index and its weight, by new position

_CUBIC_TABLE_SIZE = 1024  # TensorFlow looks up bicubic weights in a table, and so rounds positions to this fraction
_ROWS_PER_BLOCK = 32


def resize(pixels: Array, height: int, width: int, method: ResizeMethod) -> Array:
    """Return `pixels` at a new size. The result is of a float dtype if the method interpolates without rounding."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if isinstance(method, Image.Resampling):
        return _resize_with_pillow(pixels, height, width, method)
    if method == "nearest":
        return pixels.take(_nearest(pixels.shape[0], height), 0).take(_nearest(pixels.shape[1], width), 1)
    taps = _cubic_taps if method == "bicubic" else _linear_taps
    old_height, old_width, _ = pixels.shape
    return _interpolate_image(pixels, taps(old_height, height), taps(old_width, width))


def _interpolate_image(pixels: Array, row_taps: _Taps, column_taps: _Taps) -> Array:
    """Interpolate between rows, and then between columns.

    It makes a few new rows at a time. Allocating temporary arrays of a whole image takes longer than the arithmetic.
    """
    old_height, _, channels = pixels.shape
    height, width = len(row_taps[0][0]), len(column_taps[0][0])
    # Each row is handled as one vector of samples, since numpy is slow along an axis as short as the channels.
    old_rows = pixels.reshape(old_height, -1)
    sample_taps = [
        ((indices[:, np.newaxis] * channels + np.arange(channels)).reshape(-1), weights.repeat(channels))
        for indices, weights in column_taps
    ]
    resized = np.empty((height, width * channels), np.result_type(pixels, np.float32))
    for start in range(0, height, _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        block_taps = [(indices[block], weights[block]) for indices, weights in row_taps]
        resized[block] = _interpolate(_interpolate(old_rows, block_taps, axis=0), sample_taps, axis=1)
    return resized.reshape(height, width, channels)


def _centres(old_size: int, new_size: int) -> Array:
    """Return where the centre of each new pixel lies along the old axis, in float32 as in TensorFlow's kernels."""
    scale = np.float32(old_size) / np.float32(new_size)
    return (np.arange(new_size, dtype=np.float32) + np.float32(0.5)) * scale


def _nearest(old_size: int, new_size: int) -> Array:
    indices: Array = np.minimum(_centres(old_size, new_size).astype(np.intp), old_size - 1)
    return indices


def _neighbour_and_fraction(old_size: int, new_size: int) -> tuple[Array, Array]:
    """Return the old pixel at or before each new one, and how far it is from there to the next old pixel."""
    positions = _centres(old_size, new_size) - np.float32(0.5)
    before = np.floor(positions)
    return before.astype(np.intp), positions - before


def _linear_taps(old_size: int, new_size: int) -> _Taps:
    before, fraction = _neighbour_and_fraction(old_size, new_size)
    return [(before.clip(0, old_size - 1), 1 - fraction), ((before + 1).clip(0, old_size - 1), fraction)]


def _cubic_taps(old_size: int, new_size: int) -> _Taps:
    """Weigh four neighbours by Keys' cubic kernel. The weight of one outside the image is shared among the others."""
    before, fraction = _neighbour_and_fraction(old_size, new_size)
    fraction = np.rint(fraction * _CUBIC_TABLE_SIZE) / _CUBIC_TABLE_SIZE
    offsets = np.arange(-1, 3)[:, np.newaxis]
    indices = before + offsets
    distance = np.abs(offsets - fraction)
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    weights = np.where(distance <= 1, near, far) * ((indices >= 0) & (indices < old_size))
    weights /= weights.sum(axis=0)
    return list(zip(indices.clip(0, old_size - 1), weights.astype(np.float32), strict=True))


def _interpolate(matrix: Array, taps: _Taps, axis: int) -> Array:
    """Return the weighted sum of neighbours along `axis`, as offsets from the first so that flat areas stay exact."""
    (first_indices, _), *others = taps
    first = matrix.take(first_indices, axis).astype(np.result_type(matrix, np.float32), copy=False)
    result = first
    for indices, weights in others:
        offsets = matrix.take(indices, axis).astype(first.dtype, copy=False)
        offsets -= first
        offsets *= weights[:, np.newaxis] if axis == 0 else weights
        result = np.add(result, offsets, out=offsets)
    return result


def _resize_with_pillow(pixels: Array, height: int, width: int, method: Image.Resampling) -> Array:
    if pixels.dtype == np.uint8:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return np.atleast_3d(np.asarray(image.resize((width, height), method)))
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1)]
    return np.stack([np.asarray(plane.resize((width, height), method)) for plane in planes], -1)
