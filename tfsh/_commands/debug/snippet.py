"""snippet: a program that does what `run` does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply, said
from tfsh._commands.kit.options import FORCE, SIG, STEPS, TARGET, VALUES
from tfsh._commands.kit.saving import write_file
from tfsh._emit.snippet.c import build_command, c_source
from tfsh._emit.snippet.program import MOST_EMBEDDED, Feed, Program, loading
from tfsh._emit.snippet.python import python_source
from tfsh._emit.snippet.text import pattern
from tfsh._errors import InputError, listed
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.dtypes import Spec
from tfsh._library.process import find_library
from tfsh._model import state
from tfsh._model.names import Names
from tfsh._runtime.session.plan import Wiring, declared_feed
from tfsh._urls import is_url

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def _spec(context: Context, names: Names, name: str) -> Spec:
    """Only a tensor whose file says nothing of its dtype needs the library's definition of its op."""
    spec, ref = declared_feed(names, name), names.tensor(name, "feed")
    if spec.dtype is not None or names.is_inner(ref):
        return spec
    model = names.model
    node = model.graph.nodes[ref.node]
    op = model.functions[node.op].signature if node.op in model.functions else model.op_defs.get(node.op)
    if op is None and find_library(context.workspace.library):
        op = context.workspace.registry().ops.get(node.op)
    if op is None:
        context.note(f"the model does not give the dtype of {name}, so it is that of the value")
        return spec
    attrs = fn.with_defaults(op, dict(node.attr))
    outputs = [dtype for arg in op.output_arg for dtype in fn.arg_dtypes(arg, attrs)]
    if ref.output >= len(outputs):
        raise InputError(f"{ref.node} has no output {ref.output}", code="OUT_OF_RANGE")
    return spec._replace(dtype=outputs[ref.output])


def _read_steps(context: Context, args: Args, names: Names) -> tuple[list[str], dict[str, Tensor], list[str]]:
    """Fetches, values and targets."""
    if not args.steps:  # which spares the import of numpy
        return [], {}, [each.removeprefix("^") for each in args.target]
    from tfsh._commands.kit.words import Values, run_request, sort_steps

    steps, values = sort_steps(args.steps, args.target), Values(context, args)
    given = run_request(context, args).read_files(list(names.inputs), lambda name: _spec(context, names, name))
    given.update({name: values.parse(text, _spec(context, names, name), name) for name, text in steps.feeds.items()})
    return steps.fetches, given, steps.targets


def _feed(names: Names, name: str, given: Mapping[str, Tensor]) -> Feed:
    value = given.get(name)
    dtype, shape = declared_feed(names, name) if value is None else value.spec
    if dtype is None or dtype.kind == "opaque":
        raise InputError(
            f"{name} is a {dtype} tensor, which a program cannot feed", "fetch something that does without"
        )
    if (flat := pattern(value)) is not None and (
        sum(map(len, flat)) if dtype.size == 0 else flat.nbytes
    ) > MOST_EMBEDDED:
        message = f"the value of {name} is too large to write into a program: the limit is {MOST_EMBEDDED >> 20} MiB"
        raise InputError(message, f"give only its shape: {name}=zeros({','.join(map(str, shape or ()))})")
    sizes = tuple(1 if size is None else size for size in shape or ())
    return Feed(name, names.tensor(name, "feed"), dtype, sizes, value)


def _plugins(context: Context) -> list[str]:
    workspace = context.workspace
    if not (workspace.plugins or workspace.options.plugins):
        return []
    from tfsh._library.plugins.find import find_plugin

    library = find_library(workspace.library) or ""
    found = [each.found for each in workspace.plugins] or [
        find_plugin(each, library) for each in workspace.options.plugins
    ]
    others = [each.name for each in found if each.source is not None]
    others += [each.found.name for each in workspace.plugins if each.kind in ("filesystem", "device")]
    if others:
        context.note(f"the program loads only compiled op libraries, and so not {listed(others)}")
    return [path for each in found if each.name not in others for path in each.libraries]


def _program(context: Context, args: Args) -> Program:
    names, options = context.names(args.sig), context.options
    model = names.model
    if model.source.format == "function-library":
        raise InputError("a function library has no graph to run", "load a graph that calls it, with --functions")
    if remote := next(filter(is_url, (model.source.path, options.checkpoint or "")), None):
        hint = "copy it to a local folder, and make the snippet of that"
        raise InputError(f"a program is made only for local files, and so not for {remote}", hint, code="UNIMPLEMENTED")
    fetches, given, targets = _read_steps(context, args, names)
    wiring = Wiring(names, fetches, list(given), targets)
    if wiring.flattened:
        words = {**wiring.fetches, **wiring.feeds, **{ref.node: ref for ref in wiring.targets}}
        inner = [name for name, ref in words.items() if names.is_inner(ref)]
        raise InputError(
            f"a program cannot reach inside a function: {listed(inner, 3)}",
            "make a plain graph with `export FILE.pb`, given these names, and then the snippet of that",
            code="UNIMPLEMENTED",
        )
    load = loading(model, options)
    for note in load.notes:
        context.note(note)
    unset = set(state.variables(model)).intersection(wiring.needed)
    if unset and model.checkpoint is None and not (options.init or targets):
        context.note(f"nothing gives {listed(sorted(unset), 3)} a value: {state.restoring_advice(model)}")
    feeds = [_feed(names, name, given) for name in [*given, *wiring.missing]]
    aims = [ref.node for ref in wiring.targets]
    return Program(load, options.config_proto(), options.connect or "", _plugins(context), feeds, wiring.fetches, aims)


def _polymorphic(program: Program) -> list[str]:
    load = program.loading
    functions = [*load.model.graph_def.library.function, *protos.GraphDef.FromString(load.added).library.function]
    return [each.signature.name for each in functions if not all(arg.type for arg in each.signature.input_arg)]


def _snippet(context: Context, args: Args) -> Reply:
    language = args.lang or ("python" if (args.output or "").endswith(".py") else "c")
    program, library = _program(context, args), find_library(context.workspace.library)
    if language == "python" and (generic := _polymorphic(program)):
        context.note(f"TensorFlow's Python API cannot import polymorphic functions ({listed(generic, 3)}); C can")
    source = "\n".join([*(c_source(program, library) if language == "c" else python_source(program)), ""])
    data = {
        "language": language,
        "source": source,
        "build": build_command(library) if language == "c" else None,
        "config": program.config.SerializeToString(deterministic=True).hex(),
        "feeds": {
            feed.name: {"tensor": str(feed.ref), **Spec(feed.dtype, feed.shape).document()} for feed in program.feeds
        },
        "fetches": {name: {"tensor": str(ref)} for name, ref in program.fetches.items()},
    }
    if args.output is None:
        return Reply(data, lambda screen: source.splitlines())
    with write_file(context, args.output, args.force) as file:
        file.write(source.encode())
    return said({**data, "saved": [args.output]}, [(f"saved {args.output}", "quiet")])


COMMAND = Command(
    "snippet",
    "Debug",
    "Print a complete C or Python program that runs the model",
    _snippet,
    [STEPS],
    [
        Option("--lang", "choice", "the language; default: c, unless --output ends in .py", choices=("c", "python")),
        SIG,
        TARGET,
        Option("--output", "path", "save the program", short="-o"),
        FORCE,
        *VALUES,
    ],
    ["snippet --lang c", "snippet --lang python image=ones -o run_cnn.py"],
    """It takes the arguments of `run`. Values are written into the program, and a feed that is left out is zeros. The
    program follows the load options: tags, checkpoint, --init, the ConfigProto, functions, plugins and --connect.""",
)
