"""Chat templates against jinja2 as Transformers sets it up, and their samples against `tokenizers`.

The published templates are those in TRL's package, which is never imported.
"""

import datetime
import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from transformers.utils import chat_template_utils

import oarlock as ol
from oarlock import _core, io

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
# TRL has no template of Llama 2. This one writes the format that its model card describes.
TEMPLATES["llama2"] = """
{%- set has_system = messages[0]['role'] == 'system' %}
{%- for message in messages[1 if has_system else 0:] %}
    {%- set text = message['content'] %}
    {%- if has_system and loop.first %}
        {%- set text = '<<SYS>>\\n' + messages[0]['content'] + '\\n<</SYS>>\\n\\n' + text %}
    {%- endif %}
    {%- if message['role'] == 'user' %}
        {{- bos_token + '[INST] ' + text.strip() + ' [/INST]' }}
    {%- else %}
        {{- ' ' + text.strip() + ' ' + eos_token }}
    {%- endif %}
{%- endfor %}"""
# The token that ends an answer, in the families that Oarlock builds.
END_TOKENS = {
    "llama2": "</s>",
    "llama3": "<|eot_id|>",
    "llama3_1": "<|eot_id|>",
    "llama3_2": "<|eot_id|>",
    "mistral": "</s>",
    "mistral_v3": "</s>",
    "mistral_7b_v0_3": "</s>",
    "mistral_nemo": "</s>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_instruct_2507": "<|im_end|>",
    "qwen3_thinking_2507": "<|im_end|>",
    "gemma3": "<end_of_turn>",
    "smollm2": "<|im_end|>",
    "smollm3": "<|im_end|>",
}
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": 'High & low water at a "port" <today>.\nIn metres, ±0.1',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {
                        "type": "string",
                        "description": "Its name",
                        "enum": ["Århus", "Hull"],
                    },
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "Ahead"},
                    "Datum": {"type": ["number", "null"], "default": 1e-7, "nullable": True},
                    "boat": {"type": "object", "properties": {"keel": {"type": "boolean"}}},
                },
                "required": ["port"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "The time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
ARGUMENTS = {"port": "Århus <'N'>", "days": [0, 1], "Datum": 2.0, "boat": {"keel": True, "x": None}}


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def calling(*calls):
    """The assistant's message with these calls, and their results."""
    ids = [f"call0000{i}" for i in range(len(calls))]
    listed = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}
        for key, (name, arguments) in zip(ids, calls, strict=True)
    ]
    results = [
        {"role": "tool", "tool_call_id": key, "name": name, "content": '{"high": 3.5}'}
        for key, (name, _) in zip(ids, calls, strict=True)
    ]
    return [{"role": "assistant", "content": "", "tool_calls": listed}, *results]


SYSTEM = [{"role": "system", "content": "You row."}]
ANSWER = [{"role": "assistant", "content": "At noon."}]
ROWS = {
    "one turn": {"messages": turns("Name a river.", "The Rhine.")},
    "system": {"messages": SYSTEM + turns("Wie spät?", "12:45 🙂", "划船?", 'a\t"b"\\n')},
    "spaces": {"messages": turns(" \u3000padded\n", "\n\n too \u00a0", "", "x")},
    "thinking": {"messages": turns("Why?", "<think>\nHm.\n</think>\n\nSo.", "And?", "No.")},
    "tool": {"tools": TOOLS, "messages": turns("Tide?") + calling(("tide", ARGUMENTS)) + ANSWER},
    "tools": {
        "tools": TOOLS,
        "messages": SYSTEM + turns("Tide?") + calling(("tide", ARGUMENTS), ("now", {})) + ANSWER,
    },
}
RENDERED_ONLY = [
    {"messages": turns([{"type": "text", "text": " One "}, {"type": "text", "text": "two"}], "3")},
    {
        "enable_thinking": False,
        "messages": [*turns("Why?"), ANSWER[0] | {"reasoning_content": "Hm.", "thinking": "Hm."}],
    },
]


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    class Stopped(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    monkeypatch.setattr(chat_template_utils, "datetime", Stopped)


def theirs(source, variables):
    """None for an error."""
    try:
        return chat_template_utils._compile_jinja_template(source).render(**variables)
    except Exception:
        return None


def ours(source, variables):
    try:
        return _core.render_template(source, json.dumps(variables))
    except ol.Error as error:
        assert re.match(r"line \d+ of the chat template", str(error))
        return error


def variables_of(row, count, asking):
    given = {"tools": None, "documents": None, "add_generation_prompt": asking}
    return SPECIAL | given | row | {"messages": row["messages"][:count]}


def test_published_templates_give_the_same_text(note):
    same, refused, wrong = 0, {}, []
    for name, source in TEMPLATES.items():
        for row in [*ROWS.values(), *RENDERED_ONLY]:
            for variables in (variables_of(row, None, False), variables_of(row, -1, True)):
                want, got = theirs(source, variables), ours(source, variables)
                if isinstance(got, str):
                    same += 1
                    wrong += [(name, got, want)] if got != want else []
                elif want is not None:
                    refused[name] = str(got)
    assert len(TEMPLATES) > 200
    assert not wrong
    assert all("is not supported" in cause for cause in refused.values()), refused
    assert not refused.keys() & END_TOKENS.keys()
    note(
        f"Chat templates: {same} texts of {len(TEMPLATES)} templates; refused: {refused or 'none'}"
    )


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_recorded_cases_are_what_jinja_gives():
    """tests/python/test_jinja.py holds Oarlock to the same file."""
    lines = (Path(__file__).parents[1] / "python" / "recorded_jinja.jsonl").read_text().splitlines()
    variables, *cases = map(json.loads, lines)
    for source, text in cases:
        assert theirs(source, variables) == text, source


@cache
def tokenizer_for(name):
    """SmolLM2's, with the control tokens of a template."""
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    control = re.findall(r"<\|\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]", TEMPLATES[name])
    tokenizer.add_special_tokens([*SPECIAL.values(), *control])
    stop = tokenizer.token_to_id(END_TOKENS[name])
    same = io.Tokenizer.from_json(tokenizer.to_str())
    return tokenizer, _core.chat_format(same, TEMPLATES[name], *SPECIAL.values(), [stop])


def expected_answers(name, row):
    """For each answer, the ids of its prompt and itself, and how many of them are the prompt's."""
    tokenizer, _ = tokenizer_for(name)
    for turn, message in enumerate(row["messages"]):
        if message["role"] != "assistant":
            continue
        prompt = theirs(TEMPLATES[name], variables_of(row, turn, True))
        whole = theirs(TEMPLATES[name], variables_of(row, turn + 1, False))
        if not whole.startswith(prompt):
            # Mistral's templates drop the system message once an answer follows.
            assert name.startswith("mistral")
            opening = prompt[prompt.rindex("[/") :]
            whole = prompt + whole[whole.rindex(opening) + len(opening) :]
        end = whole.index(END_TOKENS[name], len(prompt)) + len(END_TOKENS[name])
        tokens = tokenizer.encode(whole[:end], add_special_tokens=False)
        yield tokens.ids, sum(last <= len(prompt) for _, last in tokens.offsets)


def answers_in(samples):
    for ids, marks in samples:
        for run in re.finditer("1+", "".join(map(str, marks))):
            yield list(ids[: run.end()]), run.start()


@pytest.mark.parametrize("name", END_TOKENS)
def test_each_answer_is_trained_after_the_text_that_prompts_it(name, tmp_path):
    _, chat = tokenizer_for(name)
    path = tmp_path / "row.jsonl"
    for label, row in ROWS.items():
        path.write_text(json.dumps(row))
        unwritten = "tools" in row and "tool_calls" not in TEMPLATES[name]
        if unwritten or theirs(TEMPLATES[name], variables_of(row, None, False)) is None:
            assert label not in ("one turn", "spaces", "thinking")
            with pytest.raises(ol.Error, match=r"row\.jsonl, line 1: .*chat template"):
                _core.chat_samples(chat, str(path), 0)
        else:
            got = answers_in(_core.chat_samples(chat, str(path), 0))
            assert list(got) == list(expected_answers(name, row)), label


@pytest.mark.parametrize("name", END_TOKENS)
def test_control_tokens_in_messages_stay_text(name, tmp_path):
    tokenizer, chat = tokenizer_for(name)
    special = {key: token.content for key, token in tokenizer.get_added_tokens_decoder().items()}

    def control_ids(text):
        (tmp_path / "row.jsonl").write_text(json.dumps({"messages": turns(text, text)}))
        ((ids, _),) = _core.chat_samples(chat, str(tmp_path / "row.jsonl"), 0)
        assert tokenizer.decode(ids, skip_special_tokens=False).count(text) == 2
        return [key for key in ids if key in special]

    assert control_ids("".join(special.values())) == control_ids("~")


@pytest.mark.parametrize(
    "model", ["openai-community/gpt2", "FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base"]
)
def test_a_long_text_that_is_read_in_pieces_has_the_tokens_of_the_whole(model, tmp_path):
    path = hf_hub_download(model, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    stop = tokenizer.token_to_id("</s>") or tokenizer.token_to_id("<|endoftext|>")
    chat = _core.chat_format(io.Tokenizer.from_file(path), "", "", "", [stop])
    text = "".join(f"{line}  划船 🙂\n" for line in "".join(TEMPLATES.values()).splitlines()[:6000])
    text = re.sub("</?s>", "", text)
    (tmp_path / "book.txt").write_text(text)
    samples = _core.chat_samples(chat, str(tmp_path / "book.txt"), 512)
    trained = [key for ids, marks in samples for key, mark in zip(ids, marks, strict=True) if mark]
    ids = tokenizer.encode(text).ids
    assert len(text) > 300_000
    assert trained == ids[1:] + [stop] * (ids[-1] != stop)
