"""Exactly the assistant's tokens count, in templates that are built as the well-known families' are."""

import re

import pytest
from tiny_hub import CHATML, tokenizer

from lockstep import InputError
from lockstep.hub.rows import Row
from lockstep.hub.tasks import Chat

HEADERS = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ '<|start_header_id|>' + m['role'] + '<|end_header_id|>\n\n' + m['content'] | trim + '<|eot_id|>' }}{% endfor %}"
)
# It has no header for the assistant, and moves the system's turn into the user's last.
BRACKETS = (
    "{% set has_system = messages[0]['role'] == 'system' %}{% set turns = messages[1:] if has_system else messages %}"
    "{{ bos_token }}{% for m in turns %}"
    "{% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{% if m['role'] == 'user' %}"
    "{{ '[INST] ' + (messages[0]['content'] + '\n\n' if has_system and loop.revindex <= 2 else '') }}"
    "{{ m['content'] + ' [/INST]' }}{% else %}{{ m['content'] + eos_token }}{% endif %}{% endfor %}"
)
# Only the last answer has a block of thought, and the whole conversation has an end token of its own.
THINKING = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' }}{{ '<think></think>\n' if loop.last else '' }}"
    "{{ m['content'] + '<|im_end|>\n' }}{% endfor %}{{ eos_token }}"
)
MARKED = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' }}{% if m['role'] == 'assistant' %}"
    "{% generation %}{{ m['content'] + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m['content'] + '<|im_end|>' }}{% endif %}{{ '\n' }}{% endfor %}"
)
ENDS = {CHATML: "<|im_end|>", HEADERS: "<|eot_id|>", BRACKETS: "</s>", THINKING: "<|im_end|>", None: "</s>"}
# The answers repeat the questions and the headers' words, so that searching for their text would go wrong.
ANSWERS = ["the cat sat", "", "assistant", "Zürich 🙂\nuser"]
TALK = [{"role": "system", "content": "the cat sat"}] + [
    {"role": role, "content": answer or "a dog" * (role == "user")}
    for answer in ANSWERS
    for role in ("user", "assistant")
]


def counted(template, max_length=1000, **row):
    task = Chat(tokenizer(template, pad_token="</s>"), max_length)
    (sample,) = task.samples(Row("'a.jsonl', line 3", row))
    assert all(label in (token, -100) for token, label in zip(sample.input_ids, sample.labels, strict=True))
    return re.findall(r"\[\[(.*?)\]\]", task.show(sample), re.S), sample


@pytest.mark.parametrize("template", ENDS, ids=["chatml", "headers", "brackets", "thinking", "none"])
def test_each_answer_and_its_end_count_and_nothing_else(template):
    spans, sample = counted(template, messages=TALK)
    assert spans == [answer + ENDS[template] for answer in ANSWERS]
    if template:
        assert sample.input_ids == tokenizer(template).apply_chat_template(TALK)["input_ids"]


def test_the_mask_is_that_of_transformers_where_a_template_has_markers():
    theirs = tokenizer(MARKED).apply_chat_template(TALK, return_assistant_tokens_mask=True)["assistant_masks"]
    assert [label != -100 for label in counted(MARKED, messages=TALK)[1].labels] == list(map(bool, theirs))


def test_an_answer_counts_as_the_template_trims_it():
    assert counted(HEADERS, prompt="a", completion="  the dog\n")[0] == ["the dog<|eot_id|>"]


def test_the_assistants_turns_in_a_prompt_do_not_count():
    assert counted(CHATML, prompt=TALK[:-1], completion=TALK[-1:])[0] == [ANSWERS[-1] + "<|im_end|>"]


def test_named_keys_win_and_a_cell_may_list_messages():
    cells = {"messages": "[]", "prompt": "a", "good": '[ {"content": "a dog", "role": "assistant"}]'}
    task = Chat(tokenizer(CHATML), 100)
    (sample,) = task.samples(Row("here", cells, from_table=True, keys={"completion": "good"}))
    assert task.show(sample).endswith("assistant\n[[a dog<|im_end|>]]\n")


def test_a_call_of_a_tool_counts_and_its_result_does_not():
    template = CHATML.replace("m['content']", "m['content'] + (m['tool_calls'] | tojson if 'tool_calls' in m else '')")
    talk = [TALK[1] | {"tool_calls": None}, {"role": "assistant", "content": None, "tool_calls": [{"name": "f"}]}]
    talk += [{"role": "tool", "content": "7"}, TALK[2]]
    assert counted(template, messages=talk)[0] == ['[{"name": "f"}]<|im_end|>', "the cat sat<|im_end|>"]


def test_a_cut_conversation_keeps_its_start():
    whole, cut = (counted(CHATML, length, messages=TALK)[1] for length in (1000, 25))
    assert (cut.input_ids, cut.labels, cut.was_cut, whole.was_cut) == (
        whole.input_ids[:25],
        whole.labels[:25],
        True,
        False,
    )


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (
            [{"role": "Assistant", "content": ""}],
            "message 1 has the unknown role 'Assistant'. Did you mean 'assistant'",
        ),
        ([TALK[1], {"from": "gpt", "value": ""}], "message 2 has the keys 'from', 'value'"),
        ([{"role": "user", "contents": "a"}], "the 'content' of message 1 is empty"),
        ([TALK[1], TALK[1]], "refuses this conversation: Roles must alternate"),
        ([], "must be a list with something in it"),
    ],
)
def test_a_wrong_conversation_is_refused_with_its_row(messages, problem):
    with pytest.raises(InputError, match=f"'a.jsonl', line 3: .*{problem}"):
        counted(BRACKETS, messages=messages)
