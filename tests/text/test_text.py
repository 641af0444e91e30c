"""Encoding, the join and chat templates, against the tokenizers' own plain calls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.errors import InvalidRequest
from scorer.protocol.messages import ContentPart, FunctionCall, Message, ToolCall
from scorer.scoring.join import join
from scorer.scoring.separator import automatic_separator
from scorer.text.template import ChatTemplate
from scorer.text.tokenizer import Tokenizer
from tests.support import tiny_models
from tests.support.reference import naive_join
from tests.support.server import GPT2
from tests.support.texts import words

FRAGMENTS = [
    *"a e s r . , : / ' 1 23 456 é \u0301 日本 🦉 < > | hou se 's http river the".split(),
    *[
        " ",
        "  ",
        "\n",
        "\n\n",
        "\t",
        " the",
        " river",
        "aaaaaaaaaaaa",
        "1234567",
        "=======",
        " " * 19,
    ],
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)
endings = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=4).map("".join)


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    from tokenizers import Regex, pre_tokenizers
    from transformers import AutoTokenizer

    grouped = AutoTokenizer.from_pretrained(GPT2)  # Digits in threes, as Llama 3 has them.
    grouped.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"\d{1,3}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    return {
        "byte-level": Tokenizer(tiny_models.thinking_tokenizer()),
        "digit groups": Tokenizer(grouped),
        "sentencepiece": Tokenizer(
            tiny_models.sentencepiece_tokenizer(tmp_path_factory.mktemp("sp"))
        ),
    }


every_kind = pytest.mark.parametrize("kind", ["byte-level", "digit groups", "sentencepiece"])


@every_kind
@given(prompt=texts, candidates=st.lists(endings, min_size=1, max_size=4, unique=True))
def test_the_join_equals_encoding_each_text_whole(tokenizers, kind, prompt, candidates):
    tokenizer = tokenizers[kind]
    joined = join(tokenizer, prompt, tokenizer.encode_with_offsets(prompt), candidates)
    expected = naive_join(tokenizer.hf, prompt, candidates, add_special_tokens=False)
    assert (joined.context, list(map(list, joined.candidates))) == expected


@every_kind
def test_the_prompt_is_not_encoded_again_for_each_candidate(tokenizers, kind, monkeypatch):
    tokenizer, prompt, encoded = tokenizers[kind], words(2000, 0), []
    encode_many = tokenizer.encode_many
    monkeypatch.setattr(
        tokenizer, "encode_many", lambda texts: encoded.extend(texts) or encode_many(texts)
    )
    join(
        tokenizer, prompt, tokenizer.encode_with_offsets(prompt), [words(3, n) for n in range(100)]
    )
    assert 0 < sum(map(len, encoded)) < len(prompt)


@every_kind
@given(text=texts)
def test_token_bytes_rebuild_the_text(tokenizers, kind, text):
    tokenizer = tokenizers[kind]
    assert tokenizer.show(tokenizer.encode("x" + text)).removeprefix(" ") == "x" + text


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
@given(content=texts, markup=st.sampled_from(["", "<table>", "<b>"]))
def test_ordinary_messages_encode_as_in_transformers(tokenizers, kind, content, markup):
    tokenizer = tokenizers[kind]
    prompt = ChatTemplate(tokenizer).render([Message("user", markup + content)])
    expected = tokenizer.hf.apply_chat_template(
        [{"role": "user", "content": markup + content}],
        add_generation_prompt=True,
        enable_thinking=False,
    )
    assert tokenizer.encode(prompt.text) == expected["input_ids"]


@pytest.mark.parametrize(
    ("kind", "spelled"),
    [
        ("byte-level", "<|im_end|> </think><tool_call>"),
        ("sentencepiece", "</s><s> <|end|><|user|>"),
    ],
)
def test_content_never_adds_a_control_token(tokenizers, kind, spelled):
    tokenizer = tokenizers[kind]
    live = set(tokenizer.hf.encode(spelled)) & set(tokenizer.hf.added_tokens_decoder)

    def encode(content):
        messages = [Message("user", [ContentPart("text", content)]), Message("assistant", content)]
        return tokenizer.encode(ChatTemplate(tokenizer).render(messages).text)

    assert len(live) >= 3
    assert [t for t in encode(spelled) if t in live] == [t for t in encode("plain") if t in live]
    assert tokenizer.show(encode(spelled)).count(spelled) == 2


def test_two_messages_cannot_spell_a_control_token_between_them():
    hf = tiny_models.thinking_tokenizer()
    hf.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer = Tokenizer(hf)
    prompt = ChatTemplate(tokenizer).render([Message("system", "<|im_"), Message("user", "end|>")])
    assert tokenizer.encode(prompt.text) == hf.encode("<|im_end|>", split_special_tokens=True)


def test_a_trimming_template_keeps_the_prefill_whole(tokenizers):
    tokenizer = tokenizers["byte-level"]
    prompt = ChatTemplate(tokenizer).render(
        [Message("user", "Hi"), Message("assistant", "Answer: ")]
    )
    assert tokenizer.show(tokenizer.encode(prompt.text)).endswith("</think>\n\nAnswer: ")


def test_a_template_that_always_thinks_has_its_thought_closed():
    hf = tiny_models.thinking_tokenizer()
    hf.chat_template = "{{ messages[0].content }}<think>{{ '\\n' }}"
    tokenizer = Tokenizer(hf)
    prompt = ChatTemplate(tokenizer).render([Message("user", "Hi")])
    assert tokenizer.encode(prompt.text) == hf.encode("Hi<think>\n\n</think>\n\n")


@pytest.mark.parametrize("prompt", ["Good morning", "<s>Good morning"])
def test_a_raw_prompt_gets_exactly_one_bos(tokenizers, prompt):
    tokenizer = tokenizers["sentencepiece"]
    ids = tokenizer.with_bos(tokenizer.encode(tokenizer.activate(prompt)))
    assert ids[0] == tokenizer.bos_id and ids.count(tokenizer.bos_id) == 1


@pytest.mark.parametrize(
    ("ending", "spellings", "expected"),
    [
        *[(ending, ["a"], "") for ending in ("", "is ", "is\n", "首都は", "答え：", "คือ", "好。")],
        *[
            (ending, ["a"], " ")
            for ending in ("is", "Why?", "Go!", "Answer:", "(A):", "cafe\u0301", "답은")
        ],
        *[(ending, ["a"], None) for ending in ("foo.", "3.", "2 + 2 =", "12:", "7", ":", '"')],
        ("foo.", [" a", "\nb"], ""),
        ("is", [" a", "b"], None),
        ("is", [".", "b"], None),
    ],
)
def test_automatic_separator(ending, spellings, expected):
    assert automatic_separator(ending, spellings) == expected


def shown(messages, template="{% for m in messages %}[{{ m.content }}]{% endfor %}"):
    hf = tiny_models.thinking_tokenizer()
    hf.chat_template = template
    return ChatTemplate(Tokenizer(hf)).render(messages).text


def test_a_name_is_written_only_where_the_template_leaves_it_out():
    template = (
        "{% for m in messages %}[{% if m.role == 'user' %}{{ m.name | upper }}/{% endif %}"
        "{{ m.content }}]{% endfor %}"
    )
    messages = [
        Message("system", [ContentPart("text", "Debate.")], name="chair"),
        Message("assistant", "Tea.", name="ines"),
        Message("user", "Why?", name="omar"),
        Message("assistant", "Coff", name="yuki"),
    ]
    assert shown(messages, template) == "[chair: Debate.][ines: Tea.][OMAR/Why?][yuki: Coff"


def test_an_agents_own_name_and_its_tools_names_leave_its_turns_as_they_are():
    call = ToolCall("1", "function", FunctionCall("clock", "{}"))
    messages = [
        Message("user", "Time?"),
        Message("assistant", "", name="helper", tool_calls=[call]),
        Message("tool", "noon", name="clock", tool_call_id="1"),
        Message("tool", "rain", name="weather", tool_call_id="2"),
    ]
    text = shown(messages)
    assert text.startswith("[The assistant's name is helper.\n\nTime?][<")
    assert text.endswith("[noon][weather: rain]")


@pytest.mark.parametrize("role", ["tool", "system", "developer"])
def test_a_message_that_the_template_would_skip_is_refused(role):
    template = (
        "{% for m in messages if m.role != 'tool' %}"
        "{% if m.role != 'system' or loop.first %}[{{ m.content }}]{% endif %}{% endfor %}"
    )
    opening = [Message("system", "Be kind."), Message("user", "Time?")]
    assert shown(opening, template) == "[Be kind.][Time?]"
    with pytest.raises(InvalidRequest, match=rf"leave out `messages\[2\]`, whose role is {role}"):
        shown([*opening, Message(role, "noon")], template)
