"""The task behind `snippet`: make a program, or a request to a server, that does what `run` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from tfsh._errors import InputError, listed
from tfsh._graph import protos
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.dtypes import TensorSpec
from tfsh._library.process import find_library
from tfsh._model import state
from tfsh._model.composites import composite_inputs
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._model.signatures import Signature
from tfsh._model.token_inputs import token_role
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.store import write_file
from tfsh._tasks.request import FeedFile, RunRequest, synthetic_feeds
from tfsh._tasks.snippet import c, curl, python
from tfsh._tasks.snippet.program import MAX_EMBEDDED_BYTES, SnippetFeed, SnippetProgram, distinct_values, plan_loading
from tfsh._text import quoted
from tfsh._urls import is_url

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

Language = Literal["c", "python", "curl"]


class _OptionalSnippetFields(TypedDict, total=False):
    """The keys that only some SnippetDocuments have."""

    url: str  # for curl
    body: str  # for curl
    saved: list[str]


class SnippetDocument(_OptionalSnippetFields):
    """A snippet's source, with the feeds, fetches and configuration that it uses."""

    language: Language
    source: str
    build: str | None  # the command that compiles it
    config: str  # the ConfigProto, in hex
    feeds: dict[str, dict[str, Any]]
    fetches: dict[str, dict[str, str]]


def snippet(
    client: Client,
    request: RunRequest,
    *,
    lang: Language | None = None,
    url: str | None = None,
    output: str | None = None,
    force: bool = False,
) -> SnippetDocument:
    """Make a snippet for a run, and write it to `output` if that is given.

    Without `lang`, the ending of `output` or the presence of `url` decides. `url` is the model's address on a server,
    for curl.
    """
    if lang is None:
        lang = _default_language(output, url)
    if url and lang != "curl":
        raise InputError("--url is for --lang curl", "a program reaches a cluster with --connect")
    names = client.names(request.sig)
    if names.model.source.format == "function-library" and names.signature is None:
        hint = f"add --sig with one of its functions: {listed(map(quoted, names.model.functions))}"
        raise InputError("a function library has no graph to run", hint)
    document = (
        _curl_snippet(client, names, request, url) if lang == "curl" else _program_snippet(client, names, request, lang)
    )
    if output is not None:
        with write_file(client, output, force) as file:
            file.write(document["source"].encode())
        document["saved"] = [output]
    return document


def _default_language(output: str | None, url: str | None) -> Language:
    if (output or "").rpartition(".")[2] == "py":
        return "python"
    return "curl" if url else "c"


def _program_snippet(client: Client, names: NameResolver, request: RunRequest, language: Language) -> SnippetDocument:
    program = _plan_program(client, names, request)
    library = find_library(client.workspace.library)
    if language == "python" and (polymorphic := _polymorphic_functions(program)):
        note(f"TensorFlow's Python API cannot import polymorphic functions ({listed(polymorphic, 3)}); C can")
    return {
        "language": language,
        "source": c.c_source(program, library) if language == "c" else python.python_source(program),
        "build": c.build_command(library) if language == "c" else None,
        "config": program.config.SerializeToString(deterministic=True).hex(),
        "feeds": {feed.name: feed.document() for feed in program.feeds},
        "fetches": {name: {"tensor": str(ref)} for name, ref in program.fetches.items()},
    }


def _plan_program(client: Client, names: NameResolver, request: RunRequest) -> SnippetProgram:
    """Work out what a C or Python program must do for this request."""
    model, options = names.model, client.options
    for path in (model.source.path, options.checkpoint or ""):
        if is_url(path):
            hint = "copy it to a local folder, and make the snippet of that"
            raise InputError(f"a snippet can load only local files, and not {path}", hint, code="UNIMPLEMENTED")
    file_feeds, fed = _read_feed_files(client, names, request)
    resolved = ResolvedRun(names, request.fetches, fed, request.targets)
    _refuse_inner_tensors(names, resolved)
    if resolved.skipped_outputs:
        note(f"the program does not fetch {listed(resolved.skipped_outputs)}; name the tensors that it should fetch")
    load = plan_loading(model, options)
    note(*load.notes)
    variables = set(state.variables(model)).intersection(resolved.needed)
    if variables and model.checkpoint is None and not (options.init or options.connect or request.targets):
        note(f"nothing gives {listed(sorted(variables), 3)} a value: {state.restoring_advice(model)}")
    synthetic = _unsuited_to_zeros(names, resolved.required_feeds)
    values = _feed_values(client, names, request, file_feeds, synthetic)
    feeds = [_feed(names, name, values) for name in [*fed, *resolved.required_feeds]]
    targets = [ref.node for ref in resolved.targets]
    config = options.given_config()
    return SnippetProgram(
        load, config, options.connect or "", _plugins(client), feeds, resolved.fetches, targets, options.environment
    )


def _refuse_inner_tensors(names: NameResolver, resolved: ResolvedRun) -> None:
    if not resolved.flattened:
        return
    endpoints = resolved.endpoints
    refs = {**endpoints.fetches, **endpoints.feeds, **endpoints.targets}
    inner = [name for name, ref in refs.items() if names.is_inner(ref)]
    raise InputError(
        f"a program cannot reach inside a function: {listed(inner, 3)}",
        "make a plain graph with `export FILE.pb`, given these names, and then the snippet of that",
        code="UNIMPLEMENTED",
    )


def _curl_snippet(client: Client, names: NameResolver, request: RunRequest, url: str | None) -> SnippetDocument:
    """Make the curl snippet. A server runs only a whole signature, with every input fed."""
    model = names.model
    signature = _servable_signature(names)
    request = request._replace(files=[_with_free_shapes(file) for file in request.files])
    file_feeds, fed = _read_feed_files(client, names, request)
    _check_within_signature(names, signature, request, fed)
    fed_names = {names.tensor(name, "feed"): name for name in fed}
    missing = [key for key, port in signature.inputs.items() if port.ref not in fed_names]
    given = _feed_values(client, names, request, file_feeds, missing)
    values = {key: given[fed_names.get(port.ref, key)] for key, port in signature.inputs.items()}
    if missing:
        note(f"the request has synthetic values for {listed(missing)}")
    feeds = [_feed(names, key, values) for key in values]
    call = curl.rest_request(curl.model_url(url, model.name), signature, values)
    return {
        "language": "curl",
        "source": curl.curl_source(call),
        "build": None,
        "config": "",
        "feeds": {feed.name: feed.document() for feed in feeds},
        "fetches": {key: {"tensor": str(port.ref)} for key, port in signature.outputs.items()},
        "url": call.url,
        "body": call.body,
    }


def _with_free_shapes(file: FeedFile) -> FeedFile:
    """If `file` is a REST request, read it without regard to the shapes that the inputs declare, as a server does."""
    from tfsh._feeds import feed_file

    if not (isinstance(file, feed_file.FeedFile) and file.body):
        return file
    return lambda inputs, spec_of: file(inputs, lambda name: TensorSpec(spec_of(name).dtype))


def _servable_signature(names: NameResolver) -> Signature:
    """Return the chosen signature, after checking that TensorFlow Serving's REST API can run it."""
    model, signature = names.model, names.signature
    if signature and signature.call:
        hint = f"make it one: export FOLDER/ --sig {quoted(signature.key)}"
        raise InputError(f"TensorFlow Serving runs only signatures, and {signature.key} is a function", hint)
    if model.source.format != "savedmodel" or not model.signatures:
        hint = "make one: export FOLDER/ --freeze"
        raise InputError("TensorFlow Serving takes only a SavedModel that has a signature", hint, code="UNIMPLEMENTED")
    if signature is None:
        choices = listed(map(quoted, model.signatures))
        raise InputError("the model has several signatures and no default", f"add --sig with one of: {choices}")
    definition = model.meta.signature_def[signature.key]
    composite = [key for key, info in [*definition.inputs.items(), *definition.outputs.items()] if not info.name]
    if composite:
        message = f"TensorFlow Serving's REST API cannot carry sparse or ragged tensors: {listed(sorted(composite))}"
        raise InputError(message, "export a signature that has their parts as plain tensors", code="UNIMPLEMENTED")
    return signature


def _check_within_signature(names: NameResolver, signature: Signature, request: RunRequest, fed: Sequence[str]) -> None:
    """Refuse feeds, fetches and targets that are not in the signature, and note that all outputs come back."""
    inputs = {port.ref for port in signature.inputs.values()}
    outside = [name for name in fed if names.tensor(name, "feed") not in inputs]
    outside += [name for name in request.fetches if name not in signature.outputs]
    outside += request.targets
    if outside:
        hint = f"its inputs are {listed(signature.inputs) or 'none'}, and it returns {listed(signature.outputs)}"
        raise InputError(f"a server can feed and fetch only what is in the signature, and not {listed(outside)}", hint)
    if request.fetches and not signature.outputs.keys() <= set(request.fetches):
        note(f"a REST request cannot choose outputs, so the response has {listed(signature.outputs)}")


def _read_feed_files(client: Client, names: NameResolver, request: RunRequest) -> tuple[dict[str, Tensor], list[str]]:
    """Read the request's feed files. Return their values, and the names of everything that the request feeds."""
    file_feeds = request.read_files(list(names.inputs), partial(_feed_spec, client, names))
    return file_feeds, [*file_feeds, *request.feeds]


def _unsuited_to_zeros(names: NameResolver, missing: Sequence[str]) -> list[str]:
    """Return the missing inputs that need synthetic values: attention masks, and parts of sparse or ragged tensors."""
    parts = {part for composite in composite_inputs(names).values() for part in composite.parts}
    return [name for name in missing if name in parts or token_role(name, declared_feed(names, name)) == "mask"]


def _feed_values(
    client: Client, names: NameResolver, request: RunRequest, file_feeds: Mapping[str, Tensor], synthetic: Sequence[str]
) -> dict[str, Tensor]:
    """Return the values of the request's feeds, with suitable synthetic values for the inputs named in `synthetic`."""
    if not (request.feeds or synthetic):
        return dict(file_feeds)
    from tfsh._feeds.evaluate import evaluate_feeds

    readers = {**request.feeds, **synthetic_feeds(names, synthetic, request.seed)}
    specs = {name: _feed_spec(client, names, name) for name in [*file_feeds, *readers]}
    return evaluate_feeds(names, readers, specs, file_feeds)


def _feed_spec(client: Client, names: NameResolver, name: str) -> TensorSpec:
    """Return a feed's dtype and shape. The library is asked about its op only if the model does not give the dtype."""
    spec, ref = declared_feed(names, name), names.tensor(name, "feed")
    if spec.dtype is not None or names.is_inner(ref):
        return spec
    model, workspace = names.model, client.workspace

    def lookup(op: str) -> protos.OpDef | None:
        return model.op_defs.get(op) or (workspace.registry().ops.get(op) if find_library(workspace.library) else None)

    catalog = OpCatalog(lookup, model.functions)
    node = model.graph.nodes[ref.node]
    if catalog(node.op) is None:
        note(f"the model does not give the dtype of {name}, so the value's own dtype is used")
        return spec
    if ref.output >= len(catalog.outputs(node)):
        raise InputError(f"{ref.node} has no output {ref.output}", code="OUT_OF_RANGE")
    return spec._replace(dtype=catalog.dtype(node, ref.output))


def _feed(names: NameResolver, name: str, given: Mapping[str, Tensor]) -> SnippetFeed:
    """Describe one feed of the program, with its value from `given` or else zeros. Unknown sizes become 1."""
    value = given.get(name)
    dtype, shape = declared_feed(names, name) if value is None else value.spec
    if dtype is None or dtype.kind == "opaque":
        message = f"{name} is a {dtype} tensor, which a program cannot feed"
        raise InputError(message, "fetch something that does not need it")
    flat = distinct_values(value)
    if flat is not None and (sum(map(len, flat)) if dtype.kind == "string" else flat.nbytes) > MAX_EMBEDDED_BYTES:
        message = (
            f"the value of {name} is too large to write into a program: the limit is {MAX_EMBEDDED_BYTES >> 20} MiB"
        )
        feed = quoted(f"{name}=zeros({','.join(map(str, shape or ()))})")
        raise InputError(message, f"give only its shape: {feed}")
    sizes = tuple(1 if size is None else size for size in shape or ())
    return SnippetFeed(name, names.tensor(name, "feed"), dtype, sizes, value)


def _plugins(client: Client) -> list[str]:
    """Return the op libraries that the program must load, with a note about plugins of other kinds."""
    loaded = client.workspace.plugins
    if not (loaded or client.options.plugins):
        return []
    from tfsh._library.plugin_files import find_plugin

    library = find_library(client.workspace.library) or ""
    found = [each.files for each in loaded] or [find_plugin(each, library) for each in client.options.plugins]
    unsupported = [each.name for each in found if each.source is not None]
    unsupported += [each.files.name for each in loaded if each.kind in ("filesystem", "device")]
    if unsupported:
        note(f"the program loads only compiled op libraries, and leaves out {listed(unsupported)}")
    return [path for each in found if each.name not in unsupported for path in each.libraries]


def _polymorphic_functions(program: SnippetProgram) -> list[str]:
    """List the model's functions that have an argument whose type is set by an attribute."""
    load = program.loading
    functions = [*load.model.graph_def.library.function, *protos.GraphDef.FromString(load.added).library.function]
    return [each.signature.name for each in functions if not all(arg.type for arg in each.signature.input_arg)]
