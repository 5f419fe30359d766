"""From a queue's id or name to the one object that moves its elements."""

from __future__ import annotations

from tfsh._model.queues import QueueNode, find_queue, queue_nodes
from tfsh._runtime.queues.directory import directory
from tfsh._runtime.queues.local import Queue
from tfsh._runtime.queues.shared import SharedQueue
from tfsh._runtime.session.session import Session


def is_shared(session: Session, node: QueueNode) -> bool:
    """Whether it outlives the session, and other clients can reach it."""
    return bool(session.link and node.shared_name and not session.config.isolate_session_state)


def open_queue(session: Session, node: QueueNode) -> Queue:
    kind = SharedQueue if is_shared(session, node) else Queue
    return session.keep((Queue, node.name), lambda: kind(session, node))


def known_queues(session: Session, word: str | None = None) -> list[QueueNode]:
    """The model's queues, and on a server those that `queue new --shared` made. With `word`, only as far as needed."""
    graph = session.model.graph
    nodes = session.once((queue_nodes, graph), lambda: queue_nodes(graph))
    taken = {name for node in nodes for name in (node.name, *map(str, node.ids.values()))}
    if not session.link or word in taken:
        return nodes
    listing = directory(session)
    others = {number: each for number, each in listing.definitions().items() if str(number) not in taken}
    wanted = [number for number in others if str(number) == word] or others
    return [*nodes, *(listing.attach(number, others[number]) for number in wanted)]


def queue_named(session: Session, word: str, way: str | None = None) -> Queue:
    return open_queue(session, find_queue(known_queues(session, word), word, way, remote=bool(session.link)))
