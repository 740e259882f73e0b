"""Puts prompts into a model's chat template, so that they are the same on every day."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from studyc.errors import UserError, first_line

_DATE = "2025-01-01"
_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1""")
# Hides the function of transformers, which lets a template be given nothing but data.
_STOPPED_CLOCK = (
    "{% macro strftime_now(form) %}"
    "{{ fixed_dates.get(form) or raise_exception('it computes the format of a date') }}"
    "{% endmacro %}{{ '' }}"
)
_PLACEHOLDER = "\x00prompt\x00"


@dataclass(frozen=True)
class Chat:
    system: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def apply(self, tokenizer: Any, prompts: Sequence[str]) -> tuple[list[str], list[int]]:
        """The templated texts, and the offset of each prompt in its text."""
        if not tokenizer.chat_template:
            raise UserError("the model has no chat template", "remove `chat: true`")
        opening = [] if self.system is None else [{"role": "system", "content": self.system}]
        chats = [[*opening, {"role": "user", "content": each}] for each in (_PLACEHOLDER, *prompts)]
        try:
            template = tokenizer.get_chat_template(tools=self.options.get("tools"))
            probe, *texts = tokenizer.apply_chat_template(
                chats,
                tokenize=False,
                add_generation_prompt=True,
                chat_template=_STOPPED_CLOCK + template,
                fixed_dates={form: self._today(form) for _, form in _CALL.findall(template)},
                **self.options,
            )
        except Exception as error:  # a template may raise anything
            hint = "check `system` and `chat_options` against the model's page"
            raise UserError(f"the chat template fails: {first_line(error)}", hint) from None
        if self.system is not None and self.system.strip() not in probe:
            hint = "put its text at the start of the prompt"
            raise UserError("the chat template leaves out the `system` message", hint)
        if (start := probe.find(_PLACEHOLDER)) < 0:
            raise UserError("the chat template leaves out the prompt", "remove `chat: true`")
        # Some templates trim the message.
        return texts, [
            start if text.startswith(prompt, start) else start - len(prompt) + len(prompt.lstrip())
            for text, prompt in zip(texts, prompts, strict=True)
        ]

    def unread_options(self, tokenizer: Any) -> list[str]:
        words = set(re.findall(r"\w+", str(tokenizer.chat_template)))
        words |= {"date"} if "strftime_now" in words else set()
        return [name for name in self.options if name not in words]

    def _today(self, form: str) -> str:
        return datetime.fromisoformat(str(self.options.get("date", _DATE))).strftime(form)
