"""One command method: its description, and the road from JSON arguments to its call."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from cellhost.cell import CONTEXT_PARAMETERS, ContextInjector, hides_signature
from cellhost.errors import CallError, CellhostError, shorten
from cellhost.records.signatures import signature
from cellhost.records.specs import CommandSpec, ParameterSpec
from cellhost.worker.annotations import Codec, codec_for, json_default, resolve
from cellhost.worker.protocol import Request


class Command:
    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self.warnings: list[str] = []
        self._name = name
        self._method = method
        if inspect.ismethod(method) and not _takes_self(method.__func__):
            raise CellhostError(f"The command {name} needs `self` as its first parameter.")
        if hides_signature(method):
            self.warnings.append(f"{name}: its decorator hides its parameters. Use functools.wraps in it.")
        by_name = signature(method).parameters
        self._context = ContextInjector(method, by_name)
        self._converters: dict[str, Callable[[Any], Any]] = {}
        self._field_defaults: dict[str, Any] = {}
        parameters = by_name.values()
        self._positional = [item for item in parameters if item.kind is item.POSITIONAL_ONLY]
        self.spec = CommandSpec(
            name=name,
            docstring=inspect.getdoc(getattr(method, "func", method)) or "",
            parameters=tuple(
                self._describe(item)
                for item in parameters
                if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD) and item.name not in CONTEXT_PARAMETERS
            ),
            needs_approval=bool(getattr(method, "needs_approval", False)),
        )

    def __call__(self, request: Request) -> Any:
        values = request.arguments
        for name, convert in self._converters.items():
            if name in values:
                try:
                    values[name] = convert(values[name])
                except ValueError as error:
                    message = f"Invalid arguments for {self._name}: `{name}`: {shorten(str(error), 500)}."
                    raise CallError("invalid_arguments", message) from None
        for name, field in self._field_defaults.items():
            if name not in values:
                values[name] = field.get_default(call_default_factory=True)
        values.update(self._context.values(request.session_id, request.platform_context))
        return self._method(*[values.pop(item.name, item.default) for item in self._positional], **values)

    def _describe(self, parameter: inspect.Parameter) -> ParameterSpec:
        name, default, field = parameter.name, parameter.default, None
        if type(default).__name__ == "FieldInfo":  # `n: int = Field(5, ge=0)`
            field = default
            default = parameter.empty if field.is_required() else field.default
            self._field_defaults[name] = field
        codec = self._codec(parameter, field)
        if codec.convert:
            self._converters[name] = codec.convert
        if default is parameter.empty:
            return ParameterSpec(
                name, {key: value for key, value in codec.schema.items() if key != "default"}, required=True
            )
        return ParameterSpec(name, codec.schema | json_default(default))

    def _codec(self, parameter: inspect.Parameter, field: object) -> Codec:
        if parameter.annotation is parameter.empty:
            return Codec({})
        try:
            annotation = resolve(parameter.annotation, self._method)
            return codec_for(annotation if field is None else Annotated[annotation, field])
        except Exception as error:  # An annotation is arbitrary code, and a bad one mustn't fail the load.
            reason = str(error).partition("\n")[0]
            self.warnings.append(f"{self._name}: `{parameter.name}` is untyped: {shorten(reason, 200)}")
            return Codec({})


def _takes_self(function: Any) -> bool:
    """A first parameter that has a type and another name was meant for the model."""
    if not inspect.isfunction(function):
        return True
    code = function.__code__
    first = code.co_varnames[0] if code.co_argcount else None
    return first in ("self", "cls") or bool(
        signature(function, False).parameters[first].annotation is inspect.Parameter.empty
        if first
        else code.co_flags & inspect.CO_VARARGS
    )
