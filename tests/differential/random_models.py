"""Random small programs, each of which can be run eagerly or saved as a model.

A program is a chain: each step takes the value before it, and perhaps an earlier one. Every value is a float32 matrix
with three columns, and the node that computes it has the step's name.
"""

import itertools
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
FORMS = ("functions", "graph", "tf1")  # a TF2 model; a graph with If and While; one with Switch, Merge and references
WEIGHTS = np.float32([[0.5, 0, -1], [0.25, 1, 0], [-0.5, 0.5, 1]])
TAME = np.float32([-2, -1, -0.5, 0, 0, 0.5, 1, 1, 3])
WILD = np.float32([np.nan, np.inf, -np.inf, -0.0, 0, 1, -1, 2])

# Several of these come in pairs that TensorFlow's optimiser rewrites, such as Neg before Add.
OPS = {
    "neg": lambda a, b, name: tf.negative(a, name),
    "abs": lambda a, b, name: tf.abs(a, name),
    "relu": lambda a, b, name: tf.nn.relu(a, name),
    "tanh": lambda a, b, name: tf.tanh(a, name),
    "sigmoid": lambda a, b, name: tf.sigmoid(a, name),
    "softmax": lambda a, b, name: tf.nn.softmax(a, name=name),
    "identity": lambda a, b, name: tf.identity(a, name),
    "stop": lambda a, b, name: tf.stop_gradient(a, name),
    "add": lambda a, b, name: tf.add(b, a, name),
    "sub": lambda a, b, name: tf.subtract(a, b, name),
    "mul": lambda a, b, name: tf.multiply(a, tf.clip_by_value(b, -2, 2), name),
    "max": lambda a, b, name: tf.maximum(a, b, name),
    "half": lambda a, b, name: tf.multiply(a, 0.5, name),
    "bias": lambda a, b, name: tf.nn.bias_add(a, [1.0, 0.0, -1.0], name=name),
    "where": lambda a, b, name: tf.where(b > 0.3, a, b, name),
    "cumsum": lambda a, b, name: tf.cumsum(a, 1, name=name),
    "cumprod": lambda a, b, name: tf.math.cumprod(tf.tanh(a), 1, name=name),
    "gather": lambda a, b, name: tf.gather(a, [2, 0, 2], axis=1, name=name),
    "splice": lambda a, b, name: tf.concat([tf.split(a, [1, 2], 1)[1], b[:, :1]], 1, name),
    "peak": lambda a, b, name: tf.subtract(a, tf.reduce_max(b, 1, keepdims=True), name),
    "sorted": lambda a, b, name: tf.identity(tf.math.top_k(tf.where(tf.math.is_nan(a), 0.0, a), 3)[0], name),
}
STATEFUL = ("weigh", "embed", "lookup", "count")
HOLDERS = {"if": 2, "case": 3, "while": 1, "call": 1}  # how many blocks each has


class Step(NamedTuple):
    name: str
    kind: str
    other: str  # the name of an earlier value
    blocks: tuple = ()
    trips: int | None = None  # of a loop; None takes the model's input n
    collects: bool = False  # whether a loop gives the mean of its values, which it keeps in a TensorArray


def random_program(random):
    numbers = itertools.count()  # names are capitals, as a node is renamed if a function's argument has its name
    stateful = STATEFUL if random.random() < 0.4 else STATEFUL[:-1]

    def block(visible, depth):
        steps = []
        for _ in range(random.integers(1, 3) if depth else random.integers(3, 7)):
            name, other, chance = f"T{next(numbers)}", str(random.choice(visible)), random.random()
            if chance < (0.35, 0.3, 0.15, 0)[depth]:
                kind = str(random.choice(["if", "case", "while", "while", "call"]))
                blocks = tuple(block(visible, depth + 1) for _ in range(HOLDERS[kind]))
                trips = [None, None, 0, 1, 2, 3][random.integers(6)]
                steps.append(Step(name, kind, other, blocks, trips, collects=random.random() < 0.3))
            else:
                steps.append(Step(name, str(random.choice(stateful if chance > 0.75 else list(OPS))), other))
            visible = [*visible, name]
        return steps

    return block(["x"], 0)


def walk(steps, around=()):
    """Each step, with the kinds of the steps that hold it."""
    for step in steps:
        yield step, around
        for block in step.blocks:
            yield from walk(block, (*around, step.kind))


def listing(steps, indent=""):
    lines = []
    for step in steps:
        detail = f"trips={step.trips} collects={step.collects}" if step.kind == "while" else step.other
        lines.append(f"{indent}{step.name} = {step.kind} {detail}")
        lines += [listing(block, f"{indent}  {at}| ") for at, block in enumerate(step.blocks)]
    return "\n".join(lines)


class State(tf.Module):
    def __init__(self, form="functions"):
        self.w = v1.Variable(WEIGHTS, name="w", use_resource=form != "tf1")
        self.count = tf.Variable(0.0, name="count")
        rows = tf.lookup.KeyValueTensorInitializer(tf.constant([0, 1], tf.int64), [2.0, -0.5])
        self.table = tf.lookup.StaticHashTable(rows, 0.25)


class Symbolic:
    """Turns a program into nodes."""

    def __init__(self, state, n, form):
        self.state, self.n, self.form = state, n, form

    def block(self, steps, value, known):
        known = dict(known)
        for step in steps:
            value = known[step.name] = self.step(step, value, known)
        return value

    def step(self, step, a, known):
        state, name, b = self.state, step.name, known[step.other]
        if step.kind in OPS:
            return OPS[step.kind](a, b, name)
        if step.kind == "weigh":
            return tf.matmul(a, state.w, name=name)
        if step.kind == "embed":
            return tf.add(a, tf.gather(state.w, _classes(b)[:, 0]), name)
        if step.kind == "lookup":
            return tf.multiply(a, state.table.lookup(tf.cast(_classes(b), tf.int64)), name)
        if step.kind == "count":
            with tf.control_dependencies([a]):
                counted = state.count.assign_add(1.0, use_locking=True)
            with tf.control_dependencies([counted]):
                # Only a function keeps reads and writes in order once a feed has cut the chain.
                return tf.add(a, state.count if self.form == "functions" else 1.0, name)
        blocks = [lambda value=a, steps=steps: self.block(steps, value, known) for steps in step.blocks]
        if step.kind == "while":
            loop = self.collect if step.collects else self.loop
            result = loop(self.n if step.trips is None else step.trips, blocks[0], a)
        elif step.kind == "call":
            result = self.call(blocks[0], a)
        else:
            choice = tf.reduce_sum(_classes(a)) % len(blocks)
            result = self.branch(choice, blocks)
        return tf.identity(result, name)

    def loop(self, trips, body, start):
        shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        return tf.while_loop(lambda i, _: i < trips, lambda i, value: (i + 1, body(value)), (0, start), shapes)[1]

    def collect(self, trips, body, start):
        def again(i, value, kept):
            value = body(value)
            return i + 1, value, kept.write(i + 1, value)

        kept = tf.TensorArray(tf.float32, trips + 1, element_shape=[None, 3]).write(0, start)
        shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]), tf.TensorShape(None))
        return tf.reduce_mean(tf.while_loop(lambda i, *_: i < trips, again, (0, start, kept), shapes)[2].stack(), 0)

    def call(self, body, value):
        return body(value) if self.form == "tf1" else tf.function(lambda given: body(given), autograph=False)(value)

    def branch(self, choice, blocks):
        return tf.cond(tf.equal(choice, 0), *blocks) if len(blocks) == 2 else tf.switch_case(choice, blocks)


def _classes(value):
    """0, 1 or 2 for each element. The thresholds are where rounding is unlikely to matter."""
    return tf.cast(value > -0.37, tf.int32) + tf.cast(value > 0.61, tf.int32)


class Eager(Symbolic):
    """Runs a program with Python's loops and branches. `values` and `feeds` are keyed `T3`, or `T3@0,2` in loops."""

    def __init__(self, state, form, steps, x, n, feeds=None):
        super().__init__(state, n, form)
        self.values, self._feeds, self._iteration = {}, feeds or {}, ()
        state.count.assign(0.0)
        self.x = tf.constant(x)
        with tf.GradientTape(persistent=True) as self.tape:
            self.tape.watch(self.x)
            self.y = self.block(steps, self.x, {"x": self.x})
        self.count = float(state.count)

    def step(self, step, a, known):
        key = f"{step.name}@{','.join(map(str, self._iteration))}".rstrip("@")
        value = super().step(step, a, known)
        self.values[key] = tf.constant(self._feeds[key]) if key in self._feeds else value
        self.tape.watch(self.values[key])
        return self.values[key]

    def loop(self, trips, body, value):
        outer = self._iteration
        for trip in range(trips):
            self._iteration = (*outer, trip)
            value = body(value)
        self._iteration = outer
        return value

    def collect(self, trips, body, start):
        kept = [start]
        self.loop(trips, lambda value: kept.append(body(value)) or kept[-1], start)
        return tf.reduce_mean(tf.stack(kept), 0)

    def call(self, body, value):
        return body(value)

    def branch(self, choice, blocks):
        return blocks[int(choice)]()


def save(steps, form, folder):
    """Write a SavedModel with the inputs x and n, and the output y. Return the names of its top-level nodes."""
    if form == "functions":
        state = State()

        def serve(x, n):
            return {"y": Symbolic(state, n, form).block(steps, x, {"x": x})}

        specs = [tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], tf.int32, name="n")]
        tf.saved_model.save(state, str(folder), tf.function(serve, specs, autograph=False).get_concrete_function())
        return []
    with _control_flow(form), tf.Graph().as_default(), v1.Session() as session:
        state = State(form)
        x, n = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.int32, [], "n")
        y = tf.identity(Symbolic(state, n, form).block(steps, x, {"x": x}), "y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"x": x, "n": n}, {"y": y}, v1.tables_initializer())
        return [op.name for op in session.graph.get_operations()]


@contextmanager
def _control_flow(form):
    if form == "tf1":
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()
