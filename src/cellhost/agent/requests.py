"""Makes one run's requests: it counts them, tells the plugins, and asks again where that can help."""

import re
from collections.abc import Callable, Sequence
from time import perf_counter

from cellhost.agent.account import Account
from cellhost.agent.adapting import Adapter
from cellhost.agent.tokens import text_tokens, tokens_of
from cellhost.models.base import Model, ModelError, ModelRequest, ModelResponse
from cellhost.models.failures import blames_media, is_overflow, may_blame_history
from cellhost.models.messages import Json, Message
from cellhost.models.waiting import Waiter
from cellhost.records.models import ModelExchange, Usage
from cellhost.records.values import to_json

_MAX_ATTEMPTS = 3
_MIN_CONTEXT_TOKENS = 500
_WORD = re.compile(r"[^\W_]+")


class Requester:
    """`tell` is given sentences for the user, and `report` each exchange."""

    def __init__(
        self,
        model: Model,
        adapter: Adapter,
        account: Account,
        waiter: Waiter,
        tell: Callable[[str], object],
        report: Callable[..., object],
    ) -> None:
        self._model = model
        self._adapter = adapter
        self._account = account
        self._waiter = waiter
        self._tell = tell
        self._report = report
        self._may_be_cut = True

    def ask(
        self,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Json],
        stream: bool,
        new_response: Callable[[], ModelResponse],
    ) -> ModelResponse:
        """If the server refuses the messages, it is tried with less of what only some servers take."""
        adapter = self._adapter
        try:
            request = ModelRequest(system, adapter.adapt(messages, adapter.omissions), tools, stream)
            return self._send_until_whole(request, new_response)
        except ModelError as error:
            if is_overflow(error) or not may_blame_history(error):
                raise
            refusal = error
        for omissions in adapter.alternatives(messages, media_first=blames_media(refusal)):
            try:
                request = ModelRequest(system, adapter.adapt(messages, omissions), tools, stream)
                response = self._send_until_whole(request, new_response)
            except ModelError as error:
                if is_overflow(error) or not may_blame_history(error):
                    raise
            else:
                adapter.keep(omissions, str(refusal))
                return response
        raise refusal

    def _send_until_whole(self, request: ModelRequest, new_response: Callable[[], ModelResponse]) -> ModelResponse:
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            self._send(request, response := new_response())
            if response.ending != "failed":
                return response
            if not attempts_left or self._account.is_used_up:
                break
            self._tell(f"The model's reply failed ({response.finish_reason}), so it is being asked again.")
        message = (
            f"{self._model.address} ended each reply with {response.finish_reason!r}. Try again, or another model."
        )
        raise ModelError(message, cause="FailedReply")

    def _send(self, request: ModelRequest, response: ModelResponse) -> None:
        started, error_type = perf_counter(), None
        try:
            self._model.send(request, response, self._waiter)
        except BaseException as error:
            error_type = (isinstance(error, ModelError) and error.cause) or type(error).__name__
            raise
        finally:
            usage = response.usage or Usage()
            # A server that counts nothing mustn't lift the limit.
            self._account.charge(usage, usage.total_tokens or (0 if error_type else _guess(request, response)))
            self._report(self._exchange(response, perf_counter() - started, error_type))
        if self._may_be_cut and _seems_cut(request, usage.input_tokens):
            self._may_be_cut = False
            self._tell(
                f"The server counted only {usage.input_tokens:,} tokens of a longer prompt, so it seems to have cut "
                "it. Give the model a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH), or set "
                "`model.context_tokens` to the size that it has."
            )

    def _exchange(self, response: ModelResponse, seconds: float, error_type: str | None) -> ModelExchange:
        model, usage = self._model, response.usage
        return ModelExchange(
            model=model.name,
            base_url=model.address,
            api=model.api,
            seconds=seconds,
            response_id=response.id,
            response_model=response.model,
            finish_reason=response.finish_reason,
            error_type=error_type,
            **{name: getattr(usage, name, None) for name in Usage.__struct_fields__},
        )


def _guess(request: ModelRequest, response: ModelResponse) -> int:
    return tokens_of(request.messages) + text_tokens(request.system + response.text + to_json(request.tools).decode())


def _seems_cut(request: ModelRequest, counted: int) -> bool:
    """Whether a server has counted fewer tokens than the request must have.

    A word is at least one token. A count at a power of two is the size of a context, so less evidence will do.
    """
    if counted < _MIN_CONTEXT_TOKENS:
        return False
    texts = [request.system, *(message.text for message in request.messages)]
    size = sum(map(len, texts)) + len(tools := to_json(request.tools))
    is_context_size = any(-16 <= counted - (1 << power) <= 8 for power in range(9, 18))
    if size <= 4.5 * counted or is_context_size:
        return size > 4.5 * counted
    # Providers leave out a schema's keywords, so only half of the tools' words count.
    return len(_WORD.findall(" ".join(texts))) + len(_WORD.findall(tools.decode())) // 2 > 1.1 * counted
