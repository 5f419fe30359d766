"""A value's shape against the one that the graph declares."""

from __future__ import annotations

from math import prod

from tfsh._errors import InputError
from tfsh._graph.dtypes import Shape, Spec, shape_text
from tfsh._text import quoted


def shape_error(shape: tuple[int, ...], spec: Spec, name: str, hint: str | None = None) -> InputError:
    wanted = spec.shape or ()
    found = f"has shape {shape_text(shape)}" if shape else "is a scalar"
    takes = f"takes shape {shape_text(wanted)}" if wanted else "takes a scalar (shape [])"
    extra = len(wanted) - len(shape)
    if hint is None:
        if extra > 0 and spec.admits((1,) * extra + shape):
            reason = "add a batch dimension" if shape else "put it in brackets"
            hint = f"{reason}: {quoted(name)}={'[' * extra}VALUE{']' * extra}"
        elif extra < 0 and prod(shape[:-extra]) == 1 and spec.admits(shape[-extra:]):
            hint = f"leave out the outer brackets, or index a file or a stored value with [{','.join('0' * -extra)}]"
        elif len(shape) == 2 and spec.admits(shape[::-1]):
            hint = "its rows and columns may be swapped"
        else:
            hint = f"{name}=zeros has a shape that fits"
    return InputError(f"{name} {takes}, but the value {found}", hint)


def concrete(shape: Shape | None) -> tuple[int, ...]:
    """A declared shape with 1 for each unknown dimension; a scalar for an unknown rank."""
    return tuple(1 if size is None else size for size in shape or ())


def fill(shape: Shape, count: int) -> tuple[int, ...] | None:
    """The one way in which `shape` holds `count` elements, if there is exactly one."""
    known = prod(concrete(shape))
    if known == count and (count or None not in shape):
        return concrete(shape)
    if shape.count(None) == 1 and known and count % known == 0:
        return tuple(count // known if size is None else size for size in shape)
    return None


def fit_table(rows: int, columns: int, shape: Shape | None) -> tuple[int, ...] | None:
    """The shape that a table takes for a declared one, where neither its rows nor its columns are torn apart."""
    if shape is None:
        return (rows,) if columns == 1 else (rows, columns)
    if Spec(None, shape).admits((rows, columns)):
        return rows, columns
    if 1 in (rows, columns):
        # Six numbers in a line are more likely the wrong file for [?,3] than two examples.
        return fill(shape, rows * columns) if prod(concrete(shape)) in (1, rows * columns) else None
    halves = [(fill(shape[:at], rows), fill(shape[at:], columns)) for at in range(1, len(shape))]
    fits = {left + right for left, right in halves if left and right}
    return fits.pop() if len(fits) == 1 else None
