"""Load what `export` wrote with TensorFlow's Python API."""

from google.protobuf import text_format


def read(tf, path, message=None):
    message = tf.compat.v1.GraphDef() if message is None else message
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), message)
    message.ParseFromString(path.read_bytes())
    return message


def write(graph, path):
    path.write_bytes((graph.as_graph_def() if hasattr(graph, "as_graph_def") else graph).SerializeToString())


def run_graph(tf, path, fetches, feeds):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(read(tf, path), name="")
        return session.run(fetches, feeds)


def run_exported(tf, path, reply, **feeds):
    """By the names in the reply."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(read(tf, path), name="")
        if reply["init"]:
            session.run(reply["init"])
        assert {port["name"] for port in reply["inputs"]} == set(feeds)
        fed = {port["tensor"]: feeds[port["name"]] for port in reply["inputs"]}
        return session.run({port["name"]: port["tensor"] for port in reply["outputs"]}, fed)


def serve(tf, folder, key="serving_default", /, **feeds):
    """Run a SavedModel as a server does, by its SignatureDef. tf.saved_model.load goes by its objects."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def[key]
        assert set(signature.inputs) == set(feeds)
        fed = {signature.inputs[name].name: value for name, value in feeds.items()}
        return session.run({name: info.name for name, info in signature.outputs.items()}, fed)


def call(tf, folder, key="serving_default", /, **feeds):
    loaded = tf.saved_model.load(str(folder))
    return loaded.signatures[key](**{name: tf.constant(value) for name, value in feeds.items()})


def meta_of(folder):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def ops_of(graph):
    return {node.op for body in [graph.node, *(each.node_def for each in graph.library.function)] for node in body}
