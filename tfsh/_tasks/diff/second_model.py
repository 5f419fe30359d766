"""The TensorFlow model that `diff` compares with: load it, and match its inputs and outputs to the first model's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from tfsh._errors import InputError, listed
from tfsh._feeds.evaluate import evaluate_feeds
from tfsh._feeds.user_values import tensor_feed
from tfsh._library.worker_client import require_library
from tfsh._model.names import NameResolver, Role
from tfsh._model.options import LoadOptions
from tfsh._model.resolve.run import declared_feed
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._tasks.diff.documents import OutputErrors
from tfsh._tasks.diff.pair import RunnerPair, TensorsByName, TwoModelExecutor
from tfsh._tasks.diff.structure import match_keys
from tfsh._tasks.request import ResolvedRequest, RunRequest, synthetic_feeds
from tfsh._tasks.runners.tensorflow_runner import TensorFlowRunner, runner_for


@contextmanager
def load_second_model(
    client: Client, path: str | None, library: str | None, given: LoadOptions
) -> Iterator[SecondModel]:
    """Load the model at `path`, or else the client's own again, in a second workspace.

    It has the client's load options, except for the checkpoint, config and optimizations that are `given`.
    """
    if library:
        require_library(library)
    if path is None and not client.model.source.path:
        raise InputError("only a model that was loaded from a file can be loaded again", "name another model")
    inherited = client.options._replace(checkpoint=None if path else client.options.checkpoint, sig=None, connect=None)
    options = inherited.overridden_by(given)
    with client.isolated(library, options) as second:
        second.load(path or client.model.source.path, options)
        error_prefix = f"on {library}" if library and not path else f"in {second.model.source.path}"
        if not (path or library or given.checkpoint):
            error_prefix = "under the other settings"
        yield SecondModel(second, TwoModelExecutor(error_prefix, second.cancel))


class SecondModel:
    """The second model of a comparison, with the client of its workspace."""

    def __init__(self, client: Client, executor: TwoModelExecutor) -> None:
        self.client = client
        self._executor = executor

    def open_sessions(self, first: Client) -> None:
        """Open both models' sessions concurrently. Only the first shows its progress."""
        second = self.client
        self._executor.call_both(first.session, lambda: second.workspace.session(first.cancel, second.loaded))

    def fixed_batch_size(self, first: Client, request: RunRequest) -> int | None:
        """Return the batch size that this model declares for the inputs that `request` does not feed, if it has one."""
        with self._executor.in_second_model():
            names = self._names_like(first.names(request.sig))
        shapes = [declared_feed(names, name).shape for name in names.inputs if name not in request.feeds]
        sizes = {shape[0] for shape in shapes if shape}
        return sizes.pop() if len(sizes) == 1 else None

    def require_tensors(self, resolved: ResolvedRequest, tensors: Sequence[str]) -> None:
        """Raise unless this model also has the first model's `tensors`, under the same names."""
        with self._executor.in_second_model():
            self.client.loaded.resolve(self._names_like(resolved.names), tensors, [])

    @contextmanager
    def paired_with(self, first: TensorFlowRunner, seed: int | None) -> Iterator[RunnerPair]:
        """Create this model's runner for the same outputs as `first`, and yield the pair.

        Inputs that only this model has get generated values.
        """
        if first.resolved.targets and not first.outputs:
            raise InputError("diff compares tensors, and ^OP gives none", "name the tensors to compare")
        names_a = first.resolved.names
        with self._executor.in_second_model():
            names_b = self._names_like(names_a)
            if first.signature and names_b.signature and names_b.signature.key != first.signature:
                note(f"the other model has no signature {first.signature}, so its {names_b.signature.key} was run")
            inputs = _match_names(list(first.inputs), names_a, names_b, "feed")
            outputs = _match_names(list(first.outputs), names_a, names_b, "fetch")
            if not outputs:
                raise InputError(f"there is no output named {listed(first.outputs)}", "name tensors that both have")
            fetches = list(outputs.values())
            shared_inputs = list(inputs.values())
            extra_inputs = self.client.loaded.resolve(names_b, fetches, shared_inputs).required_feeds
            resolved = self.client.loaded.resolve(names_b, fetches, [*shared_inputs, *extra_inputs])
            second = runner_for(self.client, resolved)

        def convert_feeds(feeds: TensorsByName) -> TensorsByName:
            readers = {name_b: tensor_feed(feeds[name_a]) for name_a, name_b in inputs.items()}
            readers.update(synthetic_feeds(names_b, extra_inputs, seed))
            return evaluate_feeds(names_b, readers, second.inputs, {})

        with closing(second):
            pair = RunnerPair(
                first, second, self._executor, inputs=inputs, outputs=outputs, convert_feeds=convert_feeds, seed=seed
            )
            _record_unmatched_outputs(pair, first)
            _note_matching(pair, first, second, extra_inputs)
            yield pair

    def _names_like(self, names_a: NameResolver) -> NameResolver:
        """Return this model's names for the signature that `names_a` is for, or else for its default signature."""
        key = names_a.signature and names_a.signature.key
        is_function = names_a.signature and names_a.signature.call
        return self.client.names(key if is_function or key in self.client.model.signatures else None, running=True)


def _match_names(names: Sequence[str], a: NameResolver, b: NameResolver, role: Role) -> dict[str, str]:
    """Map each of the first model's `names` to the second model's name for it, leaving out those that have none."""
    if role == "feed":
        matches = match_keys(list(a.inputs), list(b.inputs))
    else:
        matches = match_keys(list(a.outputs), list(b.outputs))
    for name in names:
        # A signature key such as 'y' is also the end of many a constant's name, so it must not match by suffix.
        if (
            a.signature_port(name)
            and not b.signature_port(name)
            and (name in matches or name not in b.model.graph.nodes)
        ):
            continue
        if b.is_abbreviation(name) and not a.is_abbreviation(name):
            continue
        with suppress(InputError):
            b.inline_for([name], loops=True).tensor(name, role)
            matches[name] = name
    return {name: matches[name] for name in names if name in matches}


def _record_unmatched_outputs(pair: RunnerPair, first: TensorFlowRunner) -> None:
    """Record the outputs that the second model lacks. An inner tensor that only a glob asked for gets just a note."""
    not_compared = []
    for name in first.outputs:
        if name in pair.outputs:
            continue
        port = first.resolved.names.outputs.get(name)
        if port is None and name in first.resolved.wildcard_fetches:
            not_compared.append(name)
        else:
            spec = port.spec.to_json() if port else {"dtype": None, "shape": None}
            errors = OutputErrors(same=False, dtype=spec["dtype"], shape=spec["shape"], change="removed")
            pair.removed_outputs[name] = errors
    if not_compared:
        note(f"not compared, as the other model lacks it: {listed(not_compared)}")


def _note_matching(
    pair: RunnerPair, first: TensorFlowRunner, second: TensorFlowRunner, extra_inputs: Sequence[str]
) -> None:
    """Tell the user what was left out, generated or renamed in order to compare the models."""
    for text in second.resolved.notes:
        if text not in first.resolved.notes:
            pair.note_once(text)
    if first.skipped_outputs:
        note(f"not compared: {listed(first.skipped_outputs)}; name them to have their feeds generated")
    if extra_inputs:
        note(f"generated {listed(extra_inputs)}, which only the other model takes")
    if first.signature and second.signature:
        for name_a, name_b in pair.outputs.items():
            if name_a != name_b:
                note(f"the other model has no output {name_a}, so it was compared with {name_b}")
