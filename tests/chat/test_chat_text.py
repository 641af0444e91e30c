"""However a reply is cut into tokens, its text comes out the same."""

from hypothesis import given
from hypothesis import strategies as st

from scorer.chat.detokenizer import Detokenizer
from scorer.chat.output_parser import OutputParser, Thought
from scorer.engine.interface import Token


def cut(data, places):
    ends = sorted({min(place, len(data)) for place in places} | {len(data)})
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


CUTS = st.lists(st.integers(0, 40), max_size=30)


@given(st.text("ab🦉é", max_size=12), st.text("ab🦉é", min_size=1, max_size=3), CUTS)
def test_text_ends_at_the_stop_string_and_no_token_is_lost(text, stop, places):
    detokenizer, written, added = Detokenizer([stop]), [], []
    for number, data in enumerate(cut(text.encode(), places)):
        detokenizer.add(Token(number), data)
        added.append(number)
        if detokenizer.stopped:
            break
        written += detokenizer.take(last=False)
    written += detokenizer.take(last=True)
    expected = text.partition(stop)[0]
    assert "".join(each.text for each in written) == expected
    assert b"".join(each.bytes for each in written) == expected.encode()
    assert [each.token.id for each in written] == added


@given(
    st.sampled_from(
        [
            (False, "\n<think>a<b</think>\n\nc<call>d</call>e", ("a<b", "c", "<call>d</call>e")),
            (True, "a<call></think>b</think>", ("a<call>", "b</think>", "")),
            (True, "never ends</thi", ("never ends</thi", "", "")),
            (False, "\n<thin ice<cal", ("", "\n<thin ice<cal", "")),
            (False, "<thi", ("", "<thi", "")),
        ]
    ),
    CUTS,
)
def test_thought_content_and_calls_come_apart(case, places):
    opened, text, expected = case
    parts = OutputParser(Thought("<think>", "</think>", opened), ["<call>"])
    sorted_out = [parts.add(piece, last=False) for piece in cut(text, places)]
    thoughts, contents = zip(*sorted_out, parts.add("", last=True), strict=True)
    assert ("".join(thoughts), "".join(contents), parts.calls) == expected
