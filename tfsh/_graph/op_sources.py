"""Where an op that libtensorflow lacks is likely to come from."""

from __future__ import annotations

import re

_SOURCES = (
    (
        "TFText>|Sentencepiece|Wordpiece|CaseFoldUTF8|NormalizeUTF8|RegexSplit|WhitespaceTokenize|UnicodeScriptTokenize"
        "|FastBert|FastWordpiece|TFSentencepiece|SentenceFragments|ConstrainedSequence|MaxSpanningTree|RougeL",
        "tensorflow_text",
    ),
    ("Addons>", "tensorflow_addons"),
    ("IO>|Io[A-Z]", "tensorflow_io"),
    ("SimpleML", "tensorflow_decision_forests"),
    ("Scann>", "scann"),
    ("TFRA>", "tensorflow_recommenders_addons"),
    ("Horovod", "horovod"),
    ("Reverb", "reverb"),
    ("Tfq", "tensorflow_quantum"),
    ("_?nGraph", "ngraph_bridge"),
    ("TRTEngineOp|(Create|Initialize)TRTResource", "a TensorFlow built with TensorRT"),
    ("TFLite_", "TFLite"),
)


def likely_source(op: str) -> str | None:
    """The name of a Python package, or a few words."""
    return next((source for pattern, source in _SOURCES if re.match(pattern, op)), None)


def needed_runtime(op: str) -> str | None:
    """'TPU' or 'DTensor', for an op that no plugin can supply."""
    if re.match("DTensor|Relayout|CopyToMesh", op):
        return "DTensor"
    tpu = (
        "TPU|Tpu|SparseCore|^(In|Out)feed|^Prelinearize|^(CrossReplicaSum|AllToAll|CollectivePermute)$"
        "|^_?Xla(HostCompute|(Send|Recv)(To|From|At)Host|SparseDenseMatmul)"
    )
    return "TPU" if re.search(tpu, op) else None
