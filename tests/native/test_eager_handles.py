"""The worker holds a handle and its resource exactly as long as something refers to them."""

import gc

import pytest

from tfsh._errors import TensorFlowError


def test_handles_and_resources_are_released(shell, request):
    request.addfinalizer(gc.enable)
    gc.disable()  # so that a cycle which holds a handle cannot go unseen
    shell("op Neg [1,2]; let x=$_; op HashTableV2 key_dtype=int64 value_dtype=int64; let t=$_; op Neg 1")
    worker, number = shell.workspace.worker(), shell.workspace.stored["x"].number
    assert worker.call("eager.placement", number)[2] == 8
    shell("op Identity $t; let alias=$_; let x= t=; op Neg 1")
    with pytest.raises(TensorFlowError):
        worker.call("eager.placement", number)
    assert shell("op LookupTableSizeV2 $alias --json").outputs == {"size": 0}
    shell.workspace.stored["alias"].needs.clear()  # now nothing that tfsh knows of refers to the table
    assert "does not exist" in shell("op LookupTableSizeV2 $alias", status=3).err
