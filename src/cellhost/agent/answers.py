"""Typed answers. The model gives one by calling a tool, which works on every API and beside any other tools."""

import re
from collections.abc import Container
from typing import Any

import msgspec

from cellhost.errors import CallError, CellhostError, shorten
from cellhost.records.specs import CommandSpec, ParameterSpec
from cellhost.records.values import to_json
from cellhost.schema.checking import Checker
from cellhost.schema.commands import cellhost_build_schema
from cellhost.schema.strict import strict_tool
from cellhost.worker.annotations import codec_for

_WRAPPER = "answer"
_FENCE = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL)


class AnswerTool:
    """Checks and converts an answer as a command's parameter of the same type would be."""

    def __init__(self, annotation: Any, taken_names: Container[str], strict: bool) -> None:
        self.name = "final_answer"
        while self.name in taken_names:
            self.name += "_"
        try:
            codec = codec_for(annotation)
            parameter = ParameterSpec(_WRAPPER, codec.schema, required=True)
            wrapped = cellhost_build_schema(CommandSpec(self.name, parameters=(parameter,)))
        except Exception as error:  # An annotation is arbitrary code.
            reason = shorten(str(error).partition("\n")[0], 200)
            raise CellhostError(
                f"`output` must be a type that a command can take, not {annotation!r}: {reason}"
            ) from None
        own = wrapped["properties"][_WRAPPER]
        self._is_record = own.get("type") == "object" and "properties" in own
        self._takes_any_text = own.keys() == {"type", "description"} and own["type"] == "string"
        self._checker = Checker(CommandSpec(self.name, schema=own if self._is_record else wrapped))
        self._convert = codec.convert
        function = {
            "name": self.name,
            "description": "Give your final answer, which ends the run. Call it alone, once you have all you need.",
            "parameters": own if self._is_record else wrapped,
        }
        definition = {"type": "function", "function": function}
        self.definition = strict_tool(definition) if strict else definition
        self.instruction = f"Give your final answer by calling `{self.name}`, and not as text."

    def from_arguments(self, arguments: dict[str, Any]) -> tuple[Any, str]:
        """The answer and its JSON text. Raises `CallError` with what is wrong."""
        checked = self._checker.checked(arguments)
        data = checked if self._is_record else checked[_WRAPPER]
        try:
            return self._convert(data) if self._convert else data, to_json(data).decode()
        except ValueError as error:
            raise CallError(
                "invalid_arguments", f"Invalid arguments for {self.name}: {shorten(str(error), 500)}."
            ) from None

    def from_text(self, text: str) -> tuple[Any, str]:
        """The same for a model that wrote its answer out. Only text that is JSON from end to end is read."""
        if self._takes_any_text and text.strip():
            return text, text
        fenced = _FENCE.fullmatch(text.strip())
        try:
            data = msgspec.json.decode(fenced[1] if fenced else text)
        except (msgspec.DecodeError, RecursionError):
            raise CallError("invalid_arguments", "That reply is no answer of the required form.") from None
        if self._is_record and not isinstance(data, dict):
            raise CallError("invalid_arguments", "The answer must be an object.")
        if self._is_record:
            return self.from_arguments(data)
        is_wrapped = (
            isinstance(data, dict) and data.keys() == {_WRAPPER} and not self._checker.accepts({_WRAPPER: data})
        )
        return self.from_arguments(data if is_wrapped else {_WRAPPER: data})
