"""Decode images into the layout and dtype of the input that they feed, and write PNG files."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tfsh._errors import InputError, counted
from tfsh._formats.file_source import FileSource
from tfsh._formats.image_resize import resize
from tfsh._formats.image_steps import ImageSteps, Size, with_options
from tfsh._formats.png_grey import png_to_grey
from tfsh._formats.preprocessor_config import read_preprocessor_config
from tfsh._formats.scope import ValueScope
from tfsh._graph.dtypes import FLOAT32, STRING, UINT8, DType, Shape, TensorSpec, shape_text
from tfsh._notes import note
from tfsh._text import quoted
from tfsh._values.convert import convert, from_array
from tfsh._values.limits import MAX_PIXELS, too_large
from tfsh._values.shapes import infer_shape
from tfsh._values.tensor import Array, Tensor

# Only these are opened, because Pillow runs external programs for some other formats.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_MODE_BY_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_ORIENTATION, _BITS, _SAMPLE_FORMAT = 0x0112, 258, 339  # tags of EXIF and TIFF

# The filter is permanent because images are decoded on several threads, and a temporary one is not thread-safe.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_image(source: FileSource, spec: TensorSpec, scope: ValueScope, name: str, batch: bool = True) -> Tensor:
    """Decode an image for the input `spec`, and prepare it as the options in `scope` say.

    `batch` says whether to add a batch dimension when the input declares no shape.
    """
    if spec.dtype == STRING:
        raise _string_input_error(source, spec, name)
    layout = _axis_order(spec.shape, batch)
    if scope.preprocess and spec.shape == (None,) * 4:
        layout = "NCHW"  # what Hugging Face's processors give
    if layout is None:
        raise InputError(f"{name} takes shape {shape_text(spec.shape)}, which is not an image's")
    declared = dict(zip(layout, spec.shape or (), strict=False))
    configured = read_preprocessor_config(scope.preprocess) if scope.preprocess else ImageSteps()
    steps = with_options(configured, scope, (declared.get("H"), declared.get("W")), name)
    channels = (declared.get("C") or _channels_to_normalize(steps)) if "C" in layout else 1
    decoded = _decode(source, channels, keep_16_bits=spec.dtype is None or spec.dtype.size > 1)
    pixels = _prepare(decoded, steps, spec.dtype, source.label)
    array = _arrange_axes(pixels, layout, spec.shape)
    if not spec.accepts_shape(array.shape):
        message = f"{name} takes shape {shape_text(spec.shape)}, but {source.label} gives {shape_text(array.shape)}"
        raise InputError(message, _shape_hint(pixels, declared, steps))
    tensor = from_array(np.ascontiguousarray(array), name)
    default_dtype = FLOAT32 if tensor.dtype.kind == "float" else tensor.dtype
    return convert(tensor, spec.dtype or default_dtype, name)


def _string_input_error(source: FileSource, spec: TensorSpec, name: str) -> InputError:
    undecoded = f"bytes({source.reference})"
    if spec.shape:
        undecoded = f"[{undecoded}]"
    hint = f"to feed the file undecoded: {quoted(name)}={undecoded}"
    return InputError(f"{name} takes a string, but {source.label} is an image", hint)


def _shape_hint(pixels: Array, declared: Mapping[str, int | None], steps: ImageSteps) -> str:
    """Say how to make an image fit an input, whose `declared` sizes are by axis letter."""
    height, width, _ = pixels.shape
    if declared.get("H") in (None, height) and declared.get("W") in (None, width):
        return "make a batch with [@a.png, @b.png]"
    return "give --crop the input's size" if steps.crop else "add --resize auto to scale the image to fit"


def _arrange_axes(array: Array, layout: str, declared: Shape | None) -> Array:
    """Rearrange a [height, width, channels] array into `layout`."""
    height, width, _ = array.shape
    if "C" not in layout:
        array = array[..., 0]
    elif layout[-1] != "C":
        array = array.transpose(2, 0, 1)
    if layout[0] == "N":
        array = array[np.newaxis]
    if declared and len(declared) == 2 and declared[0] in (None, 1) and declared[1] == height * width:
        array = array.reshape(infer_shape(declared, array.size) or array.shape)  # one flattened image, as for MNIST
    return array


def read_image_row(source: FileSource, spec: TensorSpec, scope: ValueScope, name: str) -> Tensor:
    """Decode an image as one row of the input `spec`, or as the entire input if it has no batch dimension."""
    layout = _axis_order(spec.shape, batch=False)
    flattened = spec.shape is not None and layout == "HW" and spec.shape[0] in (None, 1)
    if spec.shape and layout and (layout[0] == "N" or flattened):
        tensor = read_image(source, TensorSpec(spec.dtype, (None, *spec.shape[1:])), scope, name)
        return Tensor(tensor.dtype, tensor.array[0]) if len(tensor.array) == 1 else tensor
    return read_image(source, spec, scope, name, batch=False)


def _axis_order(shape: Shape | None, batch: bool) -> str | None:
    """Infer the axis order, such as "NHWC", from a declared shape. Return None if no image has that shape."""
    if shape is None:
        return "NHWC" if batch else "HWC"
    if len(shape) == 4:
        if shape[3] in _MODE_BY_CHANNELS or (shape[3] is None and shape[1] not in (1, 3)):
            return "NHWC"
        return "NCHW" if shape[1] in _MODE_BY_CHANNELS else None
    if len(shape) == 3:
        if shape[2] in _MODE_BY_CHANNELS or (shape[2] is None and shape[0] != 3):
            return "HWC"
        return "CHW" if shape[0] in (3, 4) else "NHW"
    return "HW" if len(shape) == 2 else None


def _check_pixels(width: int, height: int, what: str) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(f"{what}: {height}x{width} is more than the limit of {MAX_PIXELS:,} pixels")


def _decode(source: FileSource, channels: int | None, keep_16_bits: bool) -> Array:
    """Decode an image to [height, width, channels].

    The dtype is uint8, except that a 16-bit image stays uint16 with `keep_16_bits`, and a TIFF keeps its own numbers.
    """
    try:
        with source.stream() as stream:
            image: Image.Image = Image.open(stream, formats=_FORMATS)
            _check_pixels(*image.size, source.label)
            tiff_tags = getattr(image, "tag_v2", None)
            is_png = image.format == "PNG"
            image = _upright_first_frame(image, source.label)
            if image.mode == "I" and tiff_tags is not None:
                unsigned = tiff_tags.get(_BITS) == (32,) and tiff_tags.get(_SAMPLE_FORMAT, (1,)) == (1,)
                integers = np.asarray(image)  # Pillow stores unsigned ones as int32 too
                return _grey_to_channels(integers.view(np.uint32) if unsigned else integers, channels or 1)
            if image.mode[0] in "IF":
                return _grey_to_channels(_high_depth_grey(image, keep_16_bits), channels or 1)
            return _uint8_pixels(image, channels, is_png)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large(f"{source.label} has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = "its header cannot be read" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{source.label} is a damaged image: {reason}", "save or download it again") from None


def _upright_first_frame(image: Image.Image, label: str) -> Image.Image:
    """Apply the EXIF orientation, with a note about that and about any frames that are dropped."""
    # The extra frames in a camera's JPEG (MPO) are only previews.
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if frames > 1:
        note(f"{label}: took the first of its {frames:,} frames")
    if image.getexif().get(_ORIENTATION, 1) in range(2, 9):
        note(f"{label}: rotated it as its EXIF tag says, which tf.io.decode_image does not do")
        return ImageOps.exif_transpose(image) or image
    return image


def _uint8_pixels(image: Image.Image, channels: int | None, is_png: bool) -> Array:
    """Convert an ordinary image to `channels` channels, or to as many as it has."""
    color_channels = 1 if image.mode in ("1", "L", "LA") else 3
    own_channels = color_channels + image.has_transparency_data
    mode = _MODE_BY_CHANNELS[channels or own_channels]
    if is_png and color_channels == 3 and mode in ("L", "LA"):
        rgba = np.asarray(image.convert("RGBA"))
        return np.stack([png_to_grey(rgba[..., :3], image.info), rgba[..., 3]][: len(mode)], -1)
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != mode:
        image = image.convert(mode)
    return np.atleast_3d(np.asarray(image))


def _high_depth_grey(image: Image.Image, keep_16_bits: bool) -> Array:
    """Return a 16-bit or float grayscale image's pixels. Pillow's own conversion would clip all above 255 to white."""
    grey: Array = np.asarray(image).astype(np.float32)
    if image.mode != "F" and grey.min() >= 0 and grey.max() <= 65535:
        grey = np.rint(grey).astype(np.uint16)
        grey = grey if keep_16_bits else (grey >> 8).astype(np.uint8)
    return grey


def _grey_to_channels(grey: Array, channels: int) -> Array:
    """Repeat a grayscale image into `channels` channels, with an opaque alpha channel if there is one."""
    planes = [grey] * (3 if channels > 2 else 1)
    if channels in (2, 4):
        planes.append(np.full_like(grey, 65535 if grey.dtype == np.uint16 else 255))
    return np.stack(planes, -1)


def _channels_to_normalize(steps: ImageSteps) -> int | None:
    """Return the number of channels that --mean or --std is written for, unless they suit any number."""
    count = max(len(steps.mean or ()), len(steps.std or ()))
    return count if count > 1 and count in _MODE_BY_CHANNELS else None


def _prepare(decoded: Array, steps: ImageSteps, dtype: DType | None, label: str) -> Array:
    """Apply `steps` to a [height, width, channels] array, for an input of `dtype`."""
    changes_values = bool(steps.scale or steps.mean or steps.std)
    gives_floats = changes_values if dtype is None else dtype.kind == "float"
    pixels = decoded
    if steps.resize is not None:
        height, width = _resized_size(decoded.shape[0], decoded.shape[1], steps.resize)
        _check_pixels(width, height, "--resize")
        pixels = resize(pixels, height, width, steps.method)
    if steps.crop is not None:
        pixels = _centre_crop(pixels, steps.crop, label)
    if pixels.dtype != decoded.dtype and not gives_floats:
        limits = np.iinfo(decoded.dtype)
        pixels = np.rint(pixels).clip(limits.min, limits.max).astype(decoded.dtype)
    if decoded.dtype == np.uint16 and (gives_floats or changes_values):
        pixels = pixels / 257  # so that white is 255 at every depth
    return _normalize(pixels, steps, dtype, label) if changes_values else pixels


def _resized_size(height: int, width: int, wanted: Size | int) -> Size:
    """Return an image's new size. If `wanted` is only its shorter side, the longer one is rounded down."""
    if isinstance(wanted, tuple):
        return wanted
    shorter = min(height, width)
    return height * wanted // shorter, width * wanted // shorter


def _centre_crop(pixels: Array, size: Size, label: str) -> Array:
    height, width, _ = pixels.shape
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    if top < 0 or left < 0:
        message = f"cannot crop {size[0]}x{size[1]} from {label}, which is {height}x{width} at that step"
        raise InputError(message, f"enlarge it first: --resize {max(size)}")
    return pixels[top : top + size[0], left : left + size[1]]


def _normalize(pixels: Array, steps: ImageSteps, dtype: DType | None, label: str) -> Array:
    """Map pixel values onto the range of --scale, then subtract --mean and divide by --std."""
    channels = pixels.shape[2]
    for what, values in (("means", steps.mean), ("standard deviations", steps.std)):
        if values and len(values) not in (1, channels):
            raise InputError(f"there are {len(values)} {what}, but {label} is read with {counted(channels, 'channel')}")

    def normalized(levels: Array) -> Array:
        low, high = steps.scale or (0, 255)
        result: Array = levels * (high - low)
        result /= 255
        result += low
        if steps.mean:
            result -= steps.mean
        if steps.std:
            result /= steps.std
        return result

    if pixels.dtype == np.uint8 and not (steps.mean or steps.std):
        table = normalized(np.arange(256.0))  # a lookup is faster
        fits_float32 = dtype in (None, FLOAT32) and np.abs(table).max() < 1e38
        return (table.astype(np.float32) if fits_float32 else table).take(pixels)
    if pixels.dtype == np.float32 and dtype in (None, FLOAT32):  # as TensorFlow would, after resizing
        with suppress(FloatingPointError), np.errstate(over="raise"):
            return normalized(pixels)
    return normalized(pixels.astype(np.float64))


def png_pixels(tensor: Tensor, name: str) -> Array:
    """Return a tensor as PNG pixels. Raise InputError unless a PNG can hold its shape and values exactly."""
    hint = "save it as .npy, or draw it with: plot VALUE -o FILE.png"
    array = tensor.array
    if array.ndim in (3, 4) and len(array) == 1 and (array.ndim == 4 or array.shape[2] > 4):
        array = array[0]
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise InputError(f"{name} has shape {shape_text(tensor.shape)}, which is not one image's", hint)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if tensor.dtype.name == "uint16" and array.ndim == 2:
        return array
    try:
        return convert(Tensor(tensor.dtype, array), UINT8, name).array
    except InputError:
        raise InputError(f"a PNG holds whole numbers from 0 to 255, and {name} has others", hint) from None


def write_png(file: IO[bytes], pixels: Array) -> None:
    """Write pixels from `png_pixels` to an open file."""
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "PNG")
