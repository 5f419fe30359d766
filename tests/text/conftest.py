"""Tiny transformers with random weights, built as Hugging Face's are, and their tokenizers."""

import json

import numpy as np
import pytest

WORDS = ["good", "bad", "film", "##s", "a", "the", "plot", "very", "café", ","]
WIDTH = 8
MAX_LENGTH = 16
NEW_TOKENS = 3


def write_tokenizer(folder, *, causal=False):
    """A WordPiece tokenizer like BERT's, or with `causal` one that adds nothing and has no padding, like GPT-2's."""
    pytest.importorskip("tokenizers", reason="the text extra needs Python 3.11")
    from tokenizers import Tokenizer

    special = ["<|endoftext|>" if causal else "[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": at, "content": token, **flags} for at, token in enumerate(special)],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": None if causal else {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: at for at, token in enumerate(special + WORDS)},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    settings = {"eos_token": special[0]} if causal else {"pad_token": special[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, "model_max_length": MAX_LENGTH}))
    return Tokenizer.from_file(folder / "tokenizer.json").compile()


def transformer(tf):
    """A module with one block of masked self-attention, whose `hidden` gives a vector for each token."""
    random = np.random.default_rng(0)
    module = tf.Module()
    vocabulary = len(WORDS) + 4
    rows = {"words": vocabulary, "positions": MAX_LENGTH, "types": 2, "query": WIDTH, "key": WIDTH, "head": 2}
    module.w = w = {name: tf.Variable(random.normal(size=(size, WIDTH)).astype("f")) for name, size in rows.items()}

    def hidden(ids, mask, types, positions):
        with tf.name_scope("embeddings"):
            tf.debugging.assert_less(ids, vocabulary)
            x = tf.gather(w["words"], ids) + tf.gather(w["positions"], positions) + tf.gather(w["types"], types)
        with tf.name_scope("attention"):
            scores = tf.matmul(x @ w["query"], x @ w["key"], transpose_b=True) / WIDTH**2
            scores += -1e9 * tf.expand_dims(1 - tf.cast(mask, tf.float32), 1)
            return tf.tanh(0.3 * (x + tf.nn.softmax(scores) @ x))

    return module, hidden


def token_specs(tf, *names, shape=(None, None)):
    return [tf.TensorSpec(shape, tf.int32, name) for name in names]


class TextModel:
    """A saved model with its tokenizer, and what TensorFlow computes for one text with no padding."""

    def __init__(self, tf, folder, module, signatures, tokenizer):
        tf.saved_model.save(module, str(folder), signatures=signatures)
        self.folder, self.signatures, self.tokenizer, self._module = folder, signatures, tokenizer, module

    def alone(self, text, pair=None, sig="serving_default"):
        encoding = self.tokenizer.encode(text if pair is None else (text, pair))
        feeds = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        function = self.signatures[sig]
        (output,) = function(*(np.int32([feeds[spec.name]]) for spec in function.input_signature)).values()
        return output.numpy()[0]


@pytest.fixture(scope="session")
def classifier(tf, tmp_path_factory):
    """An encoder in `saved_model/1`, with the tokenizer two folders above."""
    root = tmp_path_factory.mktemp("classifier")
    module, hidden = transformer(tf)

    def encode(ids, mask, types):
        return hidden(ids, mask, types, tf.range(tf.shape(ids)[1]))

    def classify(vectors):
        with tf.name_scope("classifier"):
            return {"logits": tf.matmul(vectors, module.w["head"], transpose_b=True)}

    def first_token(ids, mask, types):
        return classify(encode(ids, mask, types)[:, 0])

    def each_token(ids, mask, types):
        return {"vectors": encode(ids, mask, types)}

    def careless_mean(ids, mask, types):
        return classify(tf.reduce_mean(encode(ids, mask, types), 1))

    def maskless(ids):
        return first_token(ids, tf.ones_like(ids), tf.zeros_like(ids))

    names = ("input_ids", "attention_mask", "token_type_ids")
    signatures = {
        "serving_default": tf.function(first_token, input_signature=token_specs(tf, *names), autograph=False),
        "each_token": tf.function(each_token, input_signature=token_specs(tf, *names), autograph=False),
        "careless_mean": tf.function(careless_mean, input_signature=token_specs(tf, *names), autograph=False),
        "maskless": tf.function(maskless, input_signature=token_specs(tf, "input_ids"), autograph=False),
        "fixed": tf.function(first_token, input_signature=token_specs(tf, *names, shape=(2, 8)), autograph=False),
    }
    (root / "config.json").write_text(json.dumps({"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}}))
    return TextModel(tf, root / "saved_model/1", module, signatures, write_tokenizer(root))


@pytest.fixture(scope="session")
def generator(tf, tmp_path_factory):
    """A greedy decoding loop, which continues from the last position as `generate()` does."""
    folder = tmp_path_factory.mktemp("generator")
    module, hidden = transformer(tf)

    def step(ids, mask):
        positions = tf.cumsum(mask, axis=1, exclusive=True)
        last = hidden(ids, mask, tf.zeros_like(ids), positions)[:, -1]
        logits = tf.matmul(tf.sin(9 * last), module.w["words"][4:], transpose_b=True)
        token = tf.add(tf.argmax(logits, -1, tf.int32), 4, name="next_token")
        # `generate()` grows its mask like this, with a concat of one tensor and two constants.
        one_row = tf.concat([mask[:1], tf.ones((1, 1), tf.int32), tf.zeros((1, 1), tf.int32)], -1)
        grown = tf.pad(mask, [[0, 0], [0, 1]], constant_values=one_row[0, -2])
        return [tf.concat([ids, token[:, tf.newaxis]], 1), grown]

    def generate(ids, mask):
        open_shapes = [tf.TensorShape([None, None])] * 2
        ids, _ = tf.while_loop(lambda *_: True, step, step(ids, mask), open_shapes, maximum_iterations=NEW_TOKENS - 1)
        return {"sequences": ids}

    function = tf.function(generate, input_signature=token_specs(tf, "input_ids", "attention_mask"), autograph=False)
    return TextModel(tf, folder, module, {"serving_default": function}, write_tokenizer(folder, causal=True))
