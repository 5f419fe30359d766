"""Weights that are on disk reach the graph, or the output says that they did not."""

import shutil

import numpy as np
import pytest
from graphs import frozen, linear

from tfsh._graph import protos

TABLE = np.arange(20, dtype="float32").reshape(5, 4)


def embedding(tf, parts, axis=0, resource=True):
    """y is the whole variable, which starts as zeros."""
    v1 = tf.compat.v1
    partitioner = v1.fixed_size_partitioner(parts, axis) if parts else None
    variable = v1.get_variable(
        "emb", [5, 4], initializer=v1.zeros_initializer(), partitioner=partitioner, use_resource=resource
    )
    tf.identity(tf.convert_to_tensor(variable), name="y")
    return list(variable) if parts else [variable]


def train(session, parts):
    for part in parts:
        info = part._get_save_slice_info()
        window = (
            tuple(slice(at, at + size) for at, size in zip(info.var_offset, info.var_shape, strict=True))
            if info
            else ...
        )
        session.run(part.assign(TABLE[window]))


def restored_by_tensorflow(tf, meta, prefix, fetch, feeds=None):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(str(meta)).restore(session, str(prefix))
        return session.run(fetch, feeds)


@pytest.fixture(scope="module")
def partitioned(tf, tmp_path_factory):
    """For each way to cut the variable: a bare graph, a MetaGraph with no saver, and a checkpoint with its own."""
    folder, v1 = tmp_path_factory.mktemp("partitioned"), tf.compat.v1
    for name, cut in {"whole": (0,), "rows": (2,), "columns": (3, 1, False)}.items():
        with tf.Graph().as_default() as graph, v1.Session() as session:
            parts = embedding(tf, *cut)
            (folder / f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString())
            v1.train.export_meta_graph(str(folder / f"{name}.metagraph"))
            train(session, parts)
            v1.train.Saver().save(session, str(folder / name / "model"))
    return folder


@pytest.mark.parametrize("saved", ["whole", "rows", "columns"])
@pytest.mark.parametrize("graph", ["whole.pb", "rows.pb", "columns.pb", "columns.metagraph", "rows/model.meta"])
def test_partitioned_variables_are_joined_and_split(shell, partitioned, graph, saved):
    shell(f"load {partitioned}/{graph} --checkpoint {partitioned}/{saved} --init")
    before = shell("vars --values --json").json["variables"]  # from the checkpoint alone
    result = shell("run y --json")
    assert result.outputs == {"y": TABLE.tolist()} and not result.err
    assert shell("vars --values --json").json["variables"] == before


def test_parts_are_exported_as_slices(shell, tf, partitioned, tmp_path):
    shell(f"load {partitioned}/columns.pb --checkpoint {partitioned}/rows; export out.ckpt")
    assert (restored_by_tensorflow(tf, partitioned / "rows/model.meta", tmp_path / "out.ckpt", "y:0") == TABLE).all()


def test_parts_that_do_not_add_up_are_not_guessed(shell, tf, partitioned, tmp_path):
    with frozen(tf, tmp_path / "odd.pb"):
        tf.concat([tf.Variable(tf.zeros([2, 4]), name=f"emb/part_{at}") for at in range(2)], 0, name="y")
    assert "holds none" in shell(f"load odd.pb --checkpoint {partitioned}/rows --init; run y", 2).err


@pytest.fixture(scope="module")
def trained(tf, tmp_path_factory):
    """y is 7.5 for x=[[1,1]] with the trained weights, and 3.5 with the initial ones."""
    folder, v1 = tmp_path_factory.mktemp("trained"), tf.compat.v1
    with frozen(tf, folder / "graph.pb"), v1.Session() as session:
        x, w, y = linear(tf)
        v1.train.Saver({"b": v1.global_variables()[1]})  # the first saver is the one that a bare graph is taken to have
        session.run([v1.global_variables()[1].initializer, w.assign([[3.0], [4.0]])])
        v1.train.Saver().save(session, str(folder / "weights dir/model"))
        builder = v1.saved_model.Builder(str(folder / "saved"))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
    return folder


def test_a_saved_model_without_a_saver(shell, tf, trained, tmp_path):
    """As a TF1 Hub module is: TensorFlow's C loader leaves its variables unset."""
    shutil.copytree(trained / "saved", tmp_path / "module")
    path = tmp_path / "module/saved_model.pb"
    saved = protos.SavedModel.FromString(path.read_bytes())
    (meta,) = saved.meta_graphs
    meta.ClearField("saver_def")
    del meta.meta_info_def.tags[:]
    kept = [node for node in meta.graph_def.node if not node.name.startswith("save")]
    del meta.graph_def.node[:]
    meta.graph_def.node.extend(kept)
    saved.meta_graphs.add().meta_info_def.tags.append("train")
    path.write_bytes(saved.SerializeToString())
    for options in ("", "--init"):
        assert shell(f"load module {options}; run x=[[1,1]] --json").outputs == {"y": [[7.5]]}
    assert shell("check --json").json["ok"]
    program = {}
    exec(shell("snippet --lang python").out, program)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        program["load"](session)
        assert session.run("y:0", {"x:0": [[1, 1]]}) == 7.5


def test_what_the_saver_leaves_out_is_restored_by_name(shell, trained):
    result = shell(f"load {trained}/graph.pb --checkpoint '{trained}/weights dir' --init; run y x=[[1,1]] --json")
    assert result.outputs == {"y": [[7.5]]}


def test_init_points_to_the_weights_that_it_passes_over(shell, trained, tmp_path):
    shutil.copytree(trained / "weights dir", tmp_path / "weights dir")
    shutil.copy(trained / "graph.pb", tmp_path)
    (tmp_path / "weights dir/checkpoint").unlink()
    result = shell("load graph.pb --init; run y x=[[1,1]] --raw")
    assert result.out == "[[3.5]]\n"
    option = result.err.partition("to use those on disk: ")[2].strip()
    assert shell(f"load {option}; run y x=[[1,1]] --json").outputs == {"y": [[7.5]]}
    assert option in shell("load graph.pb; run y x=[[1,1]]", 3).err
    shutil.rmtree(tmp_path / "weights dir")
    assert shell("load graph.pb --init; run y x=[[1,1]]").err == ""


def test_init_does_not_hide_lost_weights(shell, trained, tmp_path):
    shutil.copytree(trained / "saved", tmp_path / "saved")
    (tmp_path / "saved/variables/variables.data-00000-of-00001").unlink()
    assert "is missing" in shell("load saved --init; run x=ones", 2).err
    shutil.rmtree(tmp_path / "saved/variables")
    assert "initial values, not trained ones" in shell("load saved --init; run x=ones").err


def test_looking_works_without_a_shard(shell, trained, tmp_path):
    shutil.copytree(trained / "saved", tmp_path / "saved")
    (tmp_path / "saved/variables/variables.data-00000-of-00001").unlink()
    assert "data-00000-of-00001 is missing" in shell("load saved").err
    assert shell("info --json").json["parameters"] == 3
    shell("ls; tree y; vars; show y; show w; funcs; export graph.dot")
    for line in ("run x=ones", "vars --values", "export frozen.pb --freeze", "snippet"):
        assert "is missing" in shell(line, 2).err
    assert "is missing" in shell("check", 1).out


@pytest.mark.parametrize("dense", [False, True])
def test_mutable_tables_are_restored_and_exported_by_name(shell, tf, tmp_path, dense):
    v1, lookup = tf.compat.v1, tf.lookup.experimental
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kind, markers = (lookup.DenseHashTable, (-1, -2)) if dense else (lookup.MutableHashTable, ())
        table = kind(tf.int64, tf.int64, 0, *markers, name="counts")
        w = v1.get_variable("w", initializer=np.int64(1))
        tf.add(table.lookup(tf.constant([5], tf.int64)), w, name="y")
        (tmp_path / "bare.pb").write_bytes(graph.as_graph_def().SerializeToString())
        session.run([w.initializer, table.insert(np.int64([5]), np.int64([40]))])
        v1.train.Saver().save(session, str(tmp_path / "all/model"))
        v1.train.Saver([w]).save(session, str(tmp_path / "only_w/model"))
        v1.get_variable("later", initializer=0)
        v1.train.Saver(name="grown").export_meta_graph(str(tmp_path / "grown.meta"))
    for graph in ("grown.meta", "bare.pb"):
        assert shell(f"load {graph} --checkpoint all; run y --json").outputs == {"y": [41]}
    shell("export out.ckpt")
    assert restored_by_tensorflow(tf, tmp_path / "all/model.meta", tmp_path / "out.ckpt", "y:0") == [41]
    assert "lacks the contents of 1 table" in shell("load all/model.meta --checkpoint only_w; run y").err


def test_a_checkpoint_of_another_shape_is_never_frozen_in(shell, tf, partitioned, tmp_path):
    with frozen(tf, tmp_path / "small.pb"):
        tf.identity(tf.Variable(tf.zeros([2]), name="emb"), name="y")
    shell(f"load small.pb --checkpoint {partitioned}/whole")
    shell("export frozen.pb --freeze", 2)
    assert "emb is float32[2], but float32[5,4]" in shell("run y", 2).err


def test_a_saver_that_reads_only_v1(shell, tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        _, w, _ = linear(tf)
        with tf.name_scope("save"):
            path = tf.constant("model", name="Const")
            variables = v1.global_variables()
            values = [
                tf.raw_ops.RestoreSlice(file_pattern=path, tensor_name=each.op.name, shape_and_slice="", dt=tf.float32)
                for each in variables
            ]
            tf.group(
                [v1.assign(each, value) for each, value in zip(variables, values, strict=True)], name="restore_all"
            )
        saver = v1.train.SaverDef(
            filename_tensor_name="save/Const:0",
            save_tensor_name="save/Const:0",
            restore_op_name="save/restore_all",
            version=1,
        )
        v1.train.export_meta_graph(str(tmp_path / "old.meta"), saver_def=saver)
        session.run([variables[1].initializer, w.assign([[3.0], [4.0]])])
        v1.train.Saver(name="new").save(session, str(tmp_path / "v2/model"))
    assert shell("load old.meta --checkpoint v2; run y x=[[1,1]] --json").outputs == {"y": [[7.5]]}
    shell("assign b [10]; export out.ckpt")
    assert shell("load old.meta --checkpoint out.ckpt; run y x=[[1,1]] --json").outputs == {"y": [[17]]}
    assert restored_by_tensorflow(tf, tmp_path / "old.meta", tmp_path / "out.ckpt", "y:0", {"x:0": [[1, 1]]}) == 17


@pytest.mark.parametrize(
    ("config", "grows"),
    [
        (None, True),
        ("gpu_options { visible_device_list: '1' }  # no word of allow_growth", True),
        ("gpu_options { allow_growth: false }", False),
        ("gpu_options { per_process_gpu_memory_fraction: 0.5 }", False),
    ],
)
def test_gpu_memory_grows_unless_the_user_says_otherwise(shell, tmp_path, config, grows):
    (tmp_path / "config.txt").write_text(config or "")
    shell("load --config @config.txt; devices")
    assert shell.workspace.live_session.config.gpu_options.allow_growth == grows
