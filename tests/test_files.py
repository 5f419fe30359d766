"""Bytes become the text that was saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfsh._errors import InputError
from tfsh._files import decode_text, head_encoding, head_text

VISIBLE = st.text(st.characters(exclude_categories=["C"]) | st.just("\n"))


@given(VISIBLE, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_is_read_however_odd_it_looks(text, encoding):
    assert decode_text(text.encode(encoding), "t") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["café", "x\n€5", "20 °C", "prix\n5 €\n7 €\n", "id\n¬\n®\n¯\n°\n±\n²\n"])
def test_a_text_without_a_mark(text, encoding):
    assert decode_text(text.encode(encoding), "t") == text


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_comment_in_another_encoding_leaves_the_commands_readable(end):
    assert decode_text(f"ls # 高速道路\ninfo{end}".encode("shift_jis"), "t").endswith(f"\ninfo{end}")


def test_utf_16_that_was_cut_off_is_refused():
    with pytest.raises(InputError, match="cut off"):
        decode_text("load model\n".encode("utf-16")[:-1], "t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_head_may_end_inside_a_character(encoding):
    for shift in range(12):
        start = "x" * shift + '["高速",'
        head = (start + '"a road 😀高",' * 1000).encode(encoding)[: 6000 + shift]
        assert head_text(head).startswith(start)


@pytest.mark.parametrize("size", range(2, 12))
def test_the_mark_is_enough_however_little_has_arrived(size):
    assert head_encoding("1,2\n3,4\n".encode("utf-16")[:size]) == "utf_16"
