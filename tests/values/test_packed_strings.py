"""A packed string tensor behaves as the plain one that it stands for."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfsh._formats.tables.arrow import to_string_tensor
from tfsh._graph.dtypes import STRING
from tfsh._values.packed_strings import PackedStringTensor, pack_strings, space_counts, string_lengths
from tfsh._values.tensor import Tensor

SHORT_STRINGS = st.binary(max_size=22) | st.text("a \0", max_size=22).map(str.encode)


@given(st.lists(SHORT_STRINGS, max_size=12), st.integers(0, 3))
def test_it_has_the_values_the_measures_and_the_cells_of_a_plain_tensor(items, skipped):
    packed = to_string_tensor(pa.array(items, pa.binary())[skipped:])
    items = items[skipped:]
    assert isinstance(packed, PackedStringTensor)
    assert packed.array.tolist() == items
    assert string_lengths(packed).tolist() == [len(item) for item in items]
    assert space_counts(packed).tolist() == [item.count(b" ") for item in items]
    assert np.array_equal(pack_strings(packed)[0], pack_strings(Tensor(STRING, np.array(items, object)))[0])


@pytest.mark.parametrize("longest", [22, 23])
def test_rows_and_shapes(longest):
    items = [b"a", b"", b"b c", b"d" * longest]
    matrix = to_string_tensor(pa.array(items)).reshaped((2, 2))
    assert isinstance(matrix, PackedStringTensor) == (longest == 22)
    assert matrix.rows(np.array([1, 0])).array.tolist() == [items[2:], items[:2]]
    assert string_lengths(matrix.rows(slice(None, None, -1))).tolist() == [3, longest, 1, 0]
    assert pickle.loads(pickle.dumps(matrix)).array.tolist() == [items[:2], items[2:]]  # as Dask sends a shared feed


def test_an_empty_column_needs_no_buffers():
    empty = pa.Array.from_buffers(pa.large_binary(), 0, [None, pa.py_buffer(b""), pa.py_buffer(b"")])
    assert to_string_tensor(empty).shape == (0,)
