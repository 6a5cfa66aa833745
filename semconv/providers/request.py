"""A request to a provider: what to reserve for it, and how to change it as a decision demands."""

from collections.abc import Sequence
from typing import Any, ClassVar, Final, Literal

from ...regulator.admission import Admission, CallRequest
from ...regulator.events import CACHE_SECONDS, MAX_TOKENS
from ...regulator.text.tokens import cache_seconds
from ..values import dig, label
from .advice import AdviceNote
from .bodies import Body, as_list, as_object, edited, get, whole_number
from .prompt import OutgoingPrompt
from .refused_settings import fitted_to, longest_answer
from .reply import ProviderReply
from .thinking import LEAST_THINKING_TOKENS, without_thinking

_STALE_THINKING: Final = (b"signature", b"thinking` block", b"thinking block")
_NO_REAL_LIMIT: Final = 32_000
"""Claude demands an output limit, so a library that is given none sends the model's maximum: this or more."""
_AMPLE_ANSWER: Final = 4096
_LONG_ANSWER: Final = 16_384
"""Few answers are longer. A higher limit is seldom added, since OpenAI counts it against the rate limit."""
_LONGEST_ON_AZURE: Final = 128_000
"""A deployment's name does not tell its model. A limit that Azure refuses as too high is withdrawn."""


class ProviderRequest:
    """One request. Each API is a subclass that says where it keeps things; this one suits an unknown API.

    `model` and `stream` are for APIs that say these in the URL. A `sealed` request is signed, or not JSON,
    and cannot be changed.
    """

    provider: str = ""
    operation: ClassVar[Literal["chat", "embeddings"]] = "chat"
    reply_type: ClassVar[type[ProviderReply]] = ProviderReply
    model_field: ClassVar[str] = "model"
    messages_field: ClassVar[str] = "messages"
    instructions_field: ClassVar[str] = "system"
    input_fields: ClassVar[tuple[str, ...]] = ("tools", "prompt", "input", "inputText", "message", "texts")
    """The other fields that are billed as input."""
    limit_fields: ClassVar[tuple[str, ...]] = ("max_tokens",)
    """The fields that may limit the output. The first is set where the caller used none."""
    least_limit: ClassVar[int] = 1
    choices_field: ClassVar[str] = "n"
    tier_field: ClassVar[str] = "service_tier"
    thinking_field: ClassVar[str] = "thinking"
    previous_reply_field: ClassVar[str] = ""
    """The id of a reply whose conversation the provider has stored, and this request continues."""
    stored_input_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that bring in input of unknown size."""
    editable: ClassVar[bool] = False
    """Whether the API's shape is known well enough to shorten a request or add to it."""
    may_wait: ClassVar[bool] = True
    """Whether it may be held back until other calls have left it room under a cap."""
    is_on_azure = False

    def __init__(
        self,
        body: Body,
        *,
        host: str = "",
        provider: str = "",
        model: str = "",
        stream: bool = False,
        sealed: bool = False,
    ) -> None:
        self.body = self._original = body
        """What to send. It is a copy once anything has changed."""
        self.host, self.provider, self.sealed = host, provider or self.provider, sealed
        self.model = self.asked_model = model or str(body.get(self.model_field) or "")
        self.streams = stream or body.get("stream") is True
        self.choices = whole_number(get(body, self.choices_field)) or 1
        extras = map(body.get, self.input_fields)
        self.prompt = OutgoingPrompt(self.model, self._messages(), self._instructions(), extras)
        previous = self.previous_reply_field and get(body, self.previous_reply_field)
        self.previous_reply = str(previous or "")
        """The reply that this request continues from. Its tokens are not in `input_tokens`."""
        self.continues = bool(previous) or any(map(body.get, self.stored_input_fields))
        """The provider holds the earlier part of the conversation."""
        self.unknown_size = self.prompt.has_files or self._has_unknown_input()
        """The provider may bill any amount of input on top of `input_tokens`."""
        self.takes_advice = self.editable and not sealed
        self.input_tokens, self.min_input_tokens = self.prompt.tokens, self.prompt.least_tokens
        self.min_output_tokens = self._ample_limit()
        """How far a limit that only stands for "no limit" may be lowered. The thinking budget stays whole."""
        self.has_added_limit = False
        """The caller set no output limit, and the request now has one that fits the budgets."""
        self.refuses_limit = False
        """The provider has refused the request with a limit that was added."""
        self._fixed_tokens = 0
        self.count_also(self._added_tokens())
        self._dropped: set[int] = set()
        self._notes: Sequence[AdviceNote] = ()
        self._keeps_thinking, self._rewritten, self._marks_cache = True, False, False
        self.cache_seconds = max(self.prompt.cache_seconds, cache_seconds(body.get("cache_control")))
        """For how long the request asks the provider to cache its prompt, which costs more to write."""

    @property
    def changed(self) -> bool:
        """Whether what is to be sent differs from what the caller wrote."""
        return self.body is not self._original or self.model != self.asked_model

    @property
    def max_output_tokens(self) -> int | None:
        """The limit on all choices together, or None if the request sets none."""
        limit = self._limit()
        return limit and min(limit * self.choices, MAX_TOKENS)

    @property
    def expected_limit(self) -> int | None:
        """The limit to reserve and estimate by. One that was added says nothing of the answer's length."""
        return None if self.has_added_limit else self.max_output_tokens

    @property
    def service_tier(self) -> str:
        """The tier that the request asks for, which may have prices of its own."""
        return str(get(self.body, self.tier_field) or "")

    @property
    def end_user(self) -> str:
        """The user whom the request names to its provider. Some instrumentors put that on the call's span."""
        body = self.body
        return label(body.get("user") or body.get("safety_identifier") or dig(body, "metadata", "user_id"))

    def has_tools(self) -> bool:
        """Whether the model is offered any tool."""
        return bool(self.body.get("tools"))

    def count_also(self, tokens: int) -> None:
        """Count input that is in no message, and that truncation cannot drop."""
        self._fixed_tokens += tokens
        self.input_tokens = min(self.input_tokens + tokens, MAX_TOKENS)
        self.min_input_tokens = min(self.min_input_tokens + tokens, MAX_TOKENS)

    def call_request(self, **caller: Any) -> CallRequest:
        """What to ask the engine. `caller` is the fields that say whose call it is."""
        limit = self.expected_limit
        longest = self._longest_output() if limit is None else None
        return CallRequest(
            model=self.model,
            provider=self.provider,
            host=self.host,
            deployment=self.is_on_azure and "router" not in self.model.lower(),
            service_tier=self.service_tier,
            input_tokens=self.input_tokens,
            min_input_tokens=self.min_input_tokens,
            max_output_tokens=limit,
            min_output_tokens=self.min_output_tokens,
            limit_output_below=self._limit_output_below(longest),
            longest_output_tokens=longest,
            may_wait=self.may_wait,
            unknown_size=self.unknown_size,
            cache_seconds=self.cache_seconds,
            turn=self.prompt.turn,
            **caller,
        )

    def reply(self) -> ProviderReply:
        """An empty reply to this request."""
        return self.reply_type(self)

    def seal(self) -> None:
        """The request has been sent as it now stands, and may be sent again only so."""
        self._original, self.asked_model, self.sealed = self.body, self.model, True
        self.min_input_tokens, self.min_output_tokens = self.input_tokens, None

    def obey(self, admission: Admission) -> bool:
        """Degrade and truncate as the admission says. False where that cannot be done."""
        if admission.model != self.model:
            self._degrade(admission.model)
        if (room := admission.max_input_tokens) is not None and room < self.input_tokens:
            if room < self.min_input_tokens:
                return False
            self._dropped = self.prompt.to_drop(self.prompt.tokens + self._fixed_tokens - room)
            self.input_tokens = room
            self._drop_thinking()
        most = admission.max_output_tokens
        self.has_added_limit |= most is not None and room is None and self._limit() is None
        if most and self.has_added_limit and not longest_answer(self.model):
            # More may pass a deployment's rate limit by itself.
            most = min(most, _LONG_ANSWER * self.choices)
        if most is not None and self.limit_fields and not self._lower_limit(most // self.choices):
            return False
        return not (self.changed and self.sealed) and (self.editable or not self._dropped)

    def advise(self, notes: Sequence[AdviceNote]) -> None:
        """Put each note after the message that it belongs to, in place of any that were put before."""
        if notes or self._notes:
            self._notes = notes
            self._write_messages()

    def ask_for_caching(self) -> None:
        """Mark a conversation's prompt for the provider's cache, unless the caller has marked any of it."""
        # A write costs more than plain input, so a single question with no tools is left as it is.
        goes_on = self.has_tools() or "model" in self.prompt.speakers
        if goes_on and self._takes_cache_marks() and not (self.sealed or self.cache_seconds):
            self._marks_cache, self.cache_seconds = True, CACHE_SECONDS
            self._write_messages()

    def withdraw_caching(self, complaint: bytes) -> bool:
        """Undo `ask_for_caching`, if that is what the provider's error complains of."""
        if not (self._marks_cache and b"cach" in complaint.lower()):
            return False
        self._marks_cache = False
        self._write_messages()
        return True

    def withdraw_limit(self) -> bool:
        """Take out an output limit that was added, since it may not fit the server or the context window."""
        if not self.has_added_limit:
            return False
        self._set(self._limit_field(), None)
        self.has_added_limit, self.refuses_limit = False, True
        return True

    def ask_for_usage(self) -> None:
        """Have a stream report its usage, in an API that does so only on request."""

    def withdraw_usage(self, complaint: bytes) -> bool:
        """Undo `ask_for_usage`, if that is what the provider's error complains of."""
        return False

    def withdraw_thinking(self, complaint: bytes) -> bool:
        """Drop the thinking blocks, if the provider's error says that they do not match the prompt."""
        sent = self.body.get(self.messages_field)
        if self.sealed or not any(words in complaint for words in _STALE_THINKING):
            return False
        self._drop_thinking()
        return self.body.get(self.messages_field) != sent

    def _messages(self) -> list[Any]:
        return as_list(self.body.get(self.messages_field))

    def _sendable_messages(self) -> Sequence[Any]:
        """The prompt's messages as the caller gave them."""
        return self.prompt.messages

    def _instructions(self) -> Any:
        return self.body.get(self.instructions_field)

    def _added_tokens(self) -> int:
        """What the provider adds to the prompt, such as its own instructions for tools."""
        return 0

    def _has_unknown_input(self) -> bool:
        return any(map(self.body.get, self.stored_input_fields))

    def _with_advice(self, message: Body, text: str) -> list[Body]:
        """The messages that stand for this one once `text` follows it."""
        return [message, {"role": "user", "content": text}]

    def _takes_cache_marks(self) -> bool:
        """Whether the provider caches only what is marked, and `_with_cache_mark` knows how."""
        return False

    def _with_cache_mark(self, message: Body) -> Body:
        return message

    def _fit_settings(self) -> None:
        """Leave out what the model refuses."""
        self.body = fitted_to(self.model, self.body)

    def _set(self, path: str, value: object) -> None:
        self.body = edited(self.body, path, value)

    def _limit_field(self) -> str:
        for field in self.limit_fields:
            if get(self.body, field) is not None:
                return field
        return self.limit_fields[0]

    def _limit(self) -> int | None:
        for field in self.limit_fields:
            if (limit := get(self.body, field)) is not None:
                return whole_number(limit)
        return None if self.limit_fields else 0

    def _ample_limit(self) -> int | None:
        if "claude" not in self.model or (self._limit() or 0) < _NO_REAL_LIMIT or self.sealed:
            return None
        thinking = whole_number(get(self.body, f"{self.thinking_field}.budget_tokens")) or 0
        return min((_AMPLE_ANSWER + thinking) * self.choices, MAX_TOKENS) if self.editable else None

    def _longest_output(self) -> int | None:
        """How long the answers can be with no limit set. None where the API may have a limit of its own."""
        if self.has_added_limit:
            return self.max_output_tokens
        if not self.editable or get(self.body, self._limit_field()) is not None:
            return None
        # With no limit to bound them, calls that each held the model's maximum would run one at a time.
        return min((self._highest_limit() or _LONG_ANSWER) * self.choices, MAX_TOKENS)

    def _limit_output_below(self, longest: int | None) -> int | None:
        """A long answer, on top of any thinking budget. None where the limit must stay as it is."""
        if least := self.min_output_tokens:
            return min(least + (_LONG_ANSWER - _AMPLE_ANSWER) * self.choices, MAX_TOKENS)
        return min(longest, _LONG_ANSWER * self.choices) if longest and self._highest_limit() else None

    def _highest_limit(self) -> int | None:
        """None where no limit can be added. An unknown model is given none, as it may take none."""
        if self.sealed or self.refuses_limit:
            return None
        return longest_answer(self.model) or (_LONGEST_ON_AZURE if self.is_on_azure else None)

    def _lower_limit(self, limit: int) -> bool:
        if limit >= (self._limit() or MAX_TOKENS):
            return True
        self._set(self._limit_field(), limit)
        budget_field = f"{self.thinking_field}.budget_tokens"
        if (whole_number(get(self.body, budget_field)) or 0) < limit:
            return self.editable and limit >= self.least_limit
        # Claude demands a thinking budget that is below the limit.
        self._set(budget_field, max(limit // 2, LEAST_THINKING_TOKENS))
        return limit > LEAST_THINKING_TOKENS

    def _degrade(self, model: str) -> None:
        self.model = model
        if self.model_field in self.body:
            self._set(self.model_field, model)
        self._fit_settings()
        if (most := longest_answer(model)) and self._limit():
            self._lower_limit(most)
        # One model cannot read another's thinking.
        self._drop_thinking()

    def _drop_thinking(self) -> None:
        self._keeps_thinking = False
        self._write_messages()
        # With a thinking budget, Claude demands the thinking that led to the pending tool calls.
        if self.prompt.speakers[-1:] == ["result"] and get(self.body, f"{self.thinking_field}.budget_tokens"):
            self._set(self.thinking_field, None)

    def _write_messages(self) -> None:
        texts: dict[int, list[str]] = {}
        for note in self._notes:
            texts.setdefault(note.place, []).append(note.text)
        messages: list[Any] = []
        for place, message in enumerate(self._sendable_messages()):
            if place not in self._dropped:
                messages += (
                    self._with_advice(message, "\n".join(texts[place])) if place in texts else [message]
                )
        if not self._keeps_thinking:
            messages = without_thinking(messages)
        if self._marks_cache:
            # The provider looks back only 20 blocks from a mark, so the last request's end gets one too.
            ends = [at for at, message in enumerate(messages) if as_object(message).get("role") == "user"]
            for at in ends[-2:]:
                messages[at] = self._with_cache_mark(messages[at])
        if self.messages_field in self.body and (messages != self._sendable_messages() or self._rewritten):
            self._rewritten = True
            self._set(self.messages_field, messages)
