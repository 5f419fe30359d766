"""Give a new session its state: restore variables, run the main op, initialise the rest."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfsh._cancel import Cancel
from tfsh._graph import dtypes
from tfsh._graph import functions as fn
from tfsh._model import state
from tfsh._model.loading import Chore, chore, initialising, restoring
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step, may_block
from tfsh._runtime.session.variables import session_variables


def start(session: Session, cancel: Cancel, *, restored: bool) -> list[str]:
    """Returns notes for the user. `restored` says that the C loader has done its part."""
    if session.target:
        from tfsh._runtime.session.remote_state import adopt

        return adopt(session, cancel)
    model, notes = session.model, []
    if not restored:
        if model.checkpoint is not None and model.source.format != "checkpoint":
            notes += restore(session, cancel)
        if model.source.format == "savedmodel" and (main := state.main_op(model)):
            run_targets(session, [main], cancel)
    if session.options.init:
        notes += initialise_variables(session, cancel)
        if tables := state.table_initialisers(model):
            run_targets(session, tables, cancel)
    return notes


def run_targets(session: Session, targets: Sequence[str], cancel: Cancel) -> None:
    _run(session, chore(session.model, targets), cancel)


def restore(session: Session, cancel: Cancel) -> list[str]:
    work, notes = restoring(session.model, session.scope)
    if work:
        _run(session, work, cancel)
    return notes


def initialise_variables(session: Session, cancel: Cancel) -> list[str]:
    variables = session_variables(session)
    waves, notes = initialising(session.model, set(variables.all).difference(variables.initialised()))
    for wave in waves:
        _run(session, wave, cancel)
    return notes


def _run(session: Session, work: Chore, cancel: Cancel) -> None:
    import numpy as np

    from tfsh._values.tensor import Tensor

    if work.added:
        session.extend(work.added)
    blocks = may_block(node.op for node in fn.with_bodies(work.needed, session.model.functions))
    # A server has another working folder.
    paths = [os.path.abspath(path) if session.target and "://" not in path else path for path in work.paths.values()]
    values = [Tensor(dtypes.STRING, np.array(os.fsencode(path), object)) for path in paths]
    Step(session, list(work.paths), [], work.targets, blocks).run(values, cancel)
