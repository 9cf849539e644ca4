"""Finds the assistant's tokens in a conversation, with any chat template.

The conversation is rendered again with a marker in the place of one answer. The answer is where the two texts differ.
That needs no generation markers, and holds for templates that trim an answer, or treat the last turn apart.
"""

import re
from os.path import commonprefix
from typing import Any

from lockstep.hub.errors import first_line, listed, suggestion
from lockstep.hub.rows import Row

Message = dict[str, Any]
ROLES = ("system", "developer", "user", "assistant", "tool")
MARKER = "\U0010fffd"
LIST_OF_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content["'].*["']role)["']""", re.S)
PLAIN_TEMPLATE = (
    "{{ bos_token if bos_token and bos_token != eos_token else '' }}"
    "{% for message in messages %}"
    "{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ eos_token + '\\n' if message['role'] == 'assistant' else '\\n\\n' }}"
    "{% endfor %}"
    "{{ 'Assistant:\\n' if add_generation_prompt else '' }}"
)


def checked(row: Row, number: int, message: object) -> Message:
    where = f"message {number}"
    if not isinstance(message, dict) or "role" not in message:
        has = f"has the keys {listed(message)}" if isinstance(message, dict) else "is no object"
        raise row.refuse(f"{where} {has}. Give each message a 'role' and a 'content'.")
    if message["role"] not in ROLES:
        raise row.refuse(
            f"{where} has the unknown role {str(message['role'])[:40]!r}.{suggestion(message['role'], ROLES)} "
            f"Use one of {listed(ROLES)}."
        )
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "".join(row.as_text(part.get("text"), f"a part of {where}", may_be_empty=True) for part in content)
    if content is None and message.get("tool_calls"):
        content = ""
    # Arrow gives every message the keys that any has, and templates ask only whether a key is there.
    given = {key: value for key, value in message.items() if value is not None}
    return given | {"content": row.as_text(content, f"the 'content' of {where}", may_be_empty=True)}


def conversation_of(row: Row) -> tuple[list[Message], int]:
    """The messages, and the index of the first that may count."""

    def messages(key: str, role: str) -> list[Any]:
        value = row.values[row.column(key)]
        is_listed = isinstance(value, list) or (row.from_table and LIST_OF_MESSAGES.match(value))
        return row.items(key) if is_listed else [{"role": role, "content": row.text(key, may_be_empty=True)}]

    has_messages = row.values.get(row.find("messages") or "") is not None or row.find("prompt") is None
    if "messages" in row.keys or (has_messages and not row.keys):
        prompt, rest = [], row.items("messages")
    else:
        prompt, rest = messages("prompt", "user"), messages("completion", "assistant")
    return [checked(row, number, each) for number, each in enumerate(prompt + rest, 1)], len(prompt)


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:  # noqa: ANN401
        self.tokenizer = tokenizer
        self.special_tokens = [str(token) for token in tokenizer.added_tokens_decoder.values() if str(token).strip()]
        self.end_of_turn: str | None = None

    def render(self, row: Row, messages: list[Message]) -> str:
        try:
            return self.tokenizer.apply_chat_template(messages, tools=row.values.get("tools") or None, tokenize=False)
        except Exception as error:  # A template is a program, and may fail in any way.
            raise row.refuse(
                f"the model's chat template refuses this conversation: {first_line(error)}. Change its turns."
            ) from None

    def around_answer(self, row: Row, messages: list[Message], index: int) -> tuple[str, str]:
        marked = [*messages[:index], {"role": "assistant", "content": MARKER}, *messages[index + 1 :]]
        before, *after = self.render(row, marked).split(MARKER)
        if len(after) != 1:
            raise row.refuse(
                f"the model's chat template shows message {index + 1} {len(after)} times, so its tokens cannot be "
                "marked. Leave the row out, or give the tokenizer another template."
            )
        return before, after[0]

    def closing(self, row: Row) -> str:
        """What the template puts after an answer, as far as the first special token."""
        if self.end_of_turn is None:
            _, after = self.around_answer(row, [{"role": "user", "content": "?"}], 1)
            found = [(after.find(token), -len(token)) for token in self.special_tokens if token in after]
            start, minus_length = min(found, default=(0, -len(after.rstrip() or after)))
            self.end_of_turn = after[: start - minus_length]
        return self.end_of_turn

    def answer_in(self, text: str, row: Row, messages: list[Message], index: int) -> range:
        before, after = self.around_answer(row, messages, index)
        start = len(before) if text.startswith(before) else len(commonprefix([before, text]))
        rest = text[start:]
        end = len(text) - (len(after) if rest.endswith(after) else len(commonprefix([after[::-1], rest[::-1]])))
        closing = self.closing(row)
        return range(start, end + (len(closing) if text.startswith(closing, end) else 0))

    def tokens(self, row: Row) -> tuple[list[int], list[bool]]:
        """The conversation's ids, and for each whether it is the assistant's."""
        messages, first = conversation_of(row)
        text = self.render(row, messages)
        is_answer = bytearray(len(text) + 1)
        for index in range(first, len(messages)):
            if messages[index]["role"] == "assistant":
                span = self.answer_in(text, row, messages, index)
                is_answer[span.start : span.stop] = b"\1" * len(span)

        def counts(start: int, end: int) -> bool:
            # A header's token may have swallowed white space that starts the answer.
            piece = text[start:end]
            if piece.strip():
                start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
            return any(is_answer[start : max(end, start + 1)])

        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return encoded["input_ids"], [counts(start, end) for start, end in encoded["offset_mapping"]]
