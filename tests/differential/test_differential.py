"""tfsh against TensorFlow's Python API, on random models. TFSH_TEST_SEEDS=100:400 tries that range of seeds."""

import json
import os
import shutil
from functools import cache, partial

import numpy as np
import pytest

# Between them, the usual seeds have a loop in each form of model, nested loops and branches, and a write in a loop.
_RANGE = os.environ.get("TFSH_TEST_SEEDS")
SEEDS = range(*map(int, _RANGE.split(":"))) if _RANGE else [0, 2, 3, 7, 11]
same = partial(np.testing.assert_array_equal, strict=True)


def close(found, wanted, **options):
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), options
    np.testing.assert_allclose(found, wanted, **{"rtol": 1e-3, "atol": 1e-4, **options})


class Case:
    """One random model on disk, with feeds for it."""

    def __init__(self, seed, folder):
        import random_models as models

        random = np.random.default_rng(seed)
        self.seed, self.folder, self.form = seed, folder, models.FORMS[seed % len(models.FORMS)]
        self.steps = models.random_program(random)
        self.around = {step.name: around for step, around in models.walk(self.steps)}
        self.kinds = {step.kind for step, _ in models.walk(self.steps)}
        self.counters = [step.name for step, _ in models.walk(self.steps) if step.kind == "count"]
        self.n = int(random.integers(4))
        self.inputs = {
            "tame": random.choice(models.TAME, (2, 3)),
            "wild": random.choice(models.WILD, (2, 3)),
            "empty": np.zeros((0, 3), "float32"),
        }
        for name, x in self.inputs.items():
            np.save(folder / f"{name}.npy", x)
        self.model = folder / "model"
        nodes = models.save(self.steps, self.form, self.model)
        self._whole_names = {node.rpartition("/")[2]: node for node in nodes if node.rpartition("/")[2] in self.around}
        self.state = models.State()
        self._eager = partial(models.Eager, self.state, self.form, self.steps)
        self.eager = cache(lambda x="tame": self._eager(self.inputs[x], self.n))
        self.listing = f"{self.form}, n={self.n}, in {folder}\n{models.listing(self.steps)}"

    def eager_with(self, feeds):
        return self._eager(self.inputs["tame"], self.n, feeds)

    def word(self, key):
        """How tfsh names a value. Inside a function, the end of its name is enough."""
        name, at, iteration = key.partition("@")
        return self._whole_names.get(name, name) + at + iteration

    def feeds(self, x="tame"):
        return f"x=@{self.folder}/{x}.npy n={self.n}"

    def python(self, tf, model, x="tame"):
        """The output of a new session, configured as a C program's is."""
        v1 = tf.compat.v1
        with v1.Session(graph=tf.Graph(), config=v1.ConfigProto()) as session:
            signature = v1.saved_model.load(session, ["serve"], str(model)).signature_def["serving_default"]
            values = {"x": self.inputs[x], "n": self.n}
            feeds = {info.name: values[key] for key, info in signature.inputs.items()}
            (output,) = signature.outputs.values()
            return session.run(output.name, feeds)


@pytest.fixture(scope="module", params=SEEDS)
def built(request, tf, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(f"seed{request.param}-"))


@pytest.fixture
def case(built, shell):
    print(built.listing)
    shell(f"load {built.model}")
    return built


@pytest.fixture
def random(case, request):
    """Each test draws its own numbers, so that it fails alone as it does among the others."""
    return np.random.default_rng([case.seed, *request.node.originalname.encode()])


def afresh(shell, line, status=0):
    print(line)
    return shell(f"assign count 0; {line} --json", status)


def counted(shell):
    name = "count/Read/ReadVariableOp"
    return shell(f"run {name} --json").outputs[name]


def complaint(result):
    return json.loads(result.err.splitlines()[-1])["error"]["message"]


def some(random, items, most):
    return [str(each) for each in random.permutation(list(items))[:most]]


def test_run(case, shell, tf):
    for x in case.inputs:
        same(afresh(shell, f"run {case.feeds(x)}").array("y"), case.python(tf, case.model, x))


@pytest.mark.parametrize("x", ["tame", "wild", "empty"])
def test_every_value_at_every_iteration(case, shell, tf, x):
    eager = case.eager(x)
    if x == "wild" and not np.allclose(case.python(tf, case.model, x), eager.y, 1e-3, 1e-4, equal_nan=True):
        pytest.skip("TensorFlow's optimiser changes what happens to NaN here")
    names = dict.fromkeys(key.partition("@")[0] + ("@*" if "@" in key else "") for key in eager.values)
    result = afresh(shell, f"run y {' '.join(map(case.word, names))} {case.feeds(x)}")
    assert set(result.outputs) == {"y", *map(case.word, eager.values)}
    for key, value in {**eager.values, "y": eager.y}.items():
        close(result.array(case.word(key)), value.numpy(), err_msg=key)
    assert counted(shell) == eager.count


def test_one_value_alone(case, shell, random):
    def fetch(key):
        return afresh(shell, f"run {case.word(key)} {case.feeds()}").array(case.word(key))

    values = case.eager().values
    for key in some(random, values, 2):
        close(fetch(key), values[key].numpy())
    for name in some(random, [name for name, around in case.around.items() if "while" in around], 1):
        if taken := [value for key, value in values.items() if key.startswith(f"{name}@")]:
            close(fetch(name), np.stack(taken))


def test_a_value_that_is_never_computed_is_an_error(case, shell, random):
    reached = {key.partition("@")[0] for key in case.eager().values}
    for name in some(random, [name for name in case.around if name not in reached], 1):
        iteration = ",".join("0" * case.around[name].count("while"))
        word = case.word(f"{name}@{iteration}" if iteration else name)
        result = afresh(shell, f"run {word} {case.feeds()}", None)
        assert result.status in (2, 3) and name in complaint(result)


def test_inner_feeds(case, shell, random):
    for count in (1, 2):
        feeds = {
            key: random.uniform(-2, 2, (2, 3)).astype("float32") for key in some(random, case.eager().values, count)
        }
        eager = case.eager_with(feeds)
        if not feeds.keys() <= eager.values.keys():  # one feed has turned the run away from the other
            continue
        words = [f"{case.word(key)}={value.tolist()}" for key, value in feeds.items()]
        fetches = some(random, eager.values, count - 1)
        result = afresh(shell, f"run y {' '.join([*map(case.word, fetches), *words])} {case.feeds()}")
        close(result.array("y"), eager.y.numpy())
        for key in fetches:
            close(result.array(case.word(key)), eager.values[key].numpy())


def test_grad(case, shell, random, tf):
    if "cumprod" in case.kinds and not tf.__version__ >= "2.22":
        pytest.skip("this TensorFlow's own gradient is wrong at zeros")
    inner = some(random, [name for name, around in case.around.items() if set(around) <= {"call"}], 1)
    for x in ("tame", "empty"):
        eager = case.eager(x)
        dy = random.uniform(-1, 1, eager.y.shape).astype("float32")
        np.save(shell.cwd / "dy.npy", dy)
        # --dy costs one more run, which a model that counts its runs would notice.
        dy, option = (np.ones_like(dy), "") if case.counters else (dy, "--dy @dy.npy")
        sources = {"x": eager.x, "w": case.state.w, **{name: eager.values[name] for name in inner}}
        for name, source in sources.items():
            wanted = eager.tape.gradient(eager.y, source, tf.constant(dy), tf.UnconnectedGradients.ZERO)
            wanted = tf.convert_to_tensor(wanted).numpy()
            result = afresh(shell, f"grad y --wrt {name} {option} {case.feeds(x)}", None)
            if result.status == 0:
                close(result.array(name), wanted)
            elif "does not depend on" in (message := complaint(result)):
                assert not wanted.any()
            else:  # the two kinds of loop that the manual says have no gradient
                has_tf1_loop = case.form == "tf1" and any("while" in around for around in case.around.values())
                assert has_tf1_loop or any("while" in case.around[each] for each in case.counters), message
                assert "no gradient is defined for" in message


def test_export_then_load(case, shell, random, tf):
    inner = some(random, [step.name for step in case.steps], 1)[0]
    choices = ["", "--freeze", f"n={case.n}", f"--freeze n={case.n}", "--repair", f"--freeze --fetches {inner}"]
    options = some(random, choices, 1)[0]
    result = afresh(shell, f"export out/ {options}", None)
    if result.status and case.counters and "--freeze" in options:
        assert "cannot freeze variable count" in complaint(result)
        return
    result.expect(0)
    wanted = (case.eager().values[inner] if "--fetches" in options else case.eager().y).numpy()
    close(case.python(tf, shell.cwd / "out"), wanted)
    names = [each["name"] for each in shell("load out; info --json").json["inputs"]]
    again = shell(f"run {' '.join(word for word in case.feeds().split() if word[0] in names)} --json")
    close(again.array(*again.outputs), wanted)


# Ways to spoil a node. Whether the model still runs is for TensorFlow to say.
def _unknown_op(node):
    node.op = "NoSuchOp"


def _on_a_gpu(node):
    node.device = "/device:GPU:0"


def _wrong_dtype(node):
    node.attr["T" if "T" in node.attr else "Tparams"].type = 2


def _stale_shape(node):
    node.attr["_output_shapes"].list.shape[0].dim.add(size=7)


def _lost_input(node):
    del node.input[0]


DAMAGE = [None, None, _unknown_op, _on_a_gpu, _wrong_dtype, _stale_shape, _lost_input]


def test_check_agrees_with_the_run(case, shell, random, tf):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = shutil.copytree(case.model, shell.cwd / "damaged")
    if damage := DAMAGE[case.seed % len(DAMAGE)]:
        saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
        graph = saved.meta_graphs[0].graph_def
        name = some(random, case.eager().values, 1)[0].partition("@")[0]
        print(damage.__name__, name)
        for nodes in [graph.node, *(function.node_def for function in graph.library.function)]:
            for node in nodes:
                if node.name.rpartition("/")[2] == name:
                    damage(node)
        (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    verdict = shell("load damaged; check", None)
    run = shell(f"run {case.feeds()} --json", None)
    assert verdict.status == (1 if run.status else 0), verdict.out + run.out
    if run.status == 0:
        close(run.array("y"), case.eager().y.numpy())
    else:
        with pytest.raises((tf.errors.OpError, ValueError)):
            case.python(tf, model)
