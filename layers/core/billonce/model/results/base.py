"""What every result has in common."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationError

from billonce.model.advice import Advice, Command, Options
from billonce.model.errors import BillonceError

Json = dict[str, Any]
# A field for text that may suggest commands, which then get `--stack`.
AdviceText = Annotated[str, PlainValidator(Advice.parse_text), PlainSerializer(str)]

if TYPE_CHECKING:
    # Hidden from mypy, so that billonce's own code must use attributes.
    class _JsonKeys: ...

else:

    class _JsonKeys(Mapping):
        """Lets a program read `result["key"]`, and gives it what the JSON has."""

        __slots__ = ()

        def __getitem__(self, key):
            return self.model_dump(mode="json", exclude_unset=True, include={key})[key]

        def __iter__(self):
            return iter(self.as_dict())

        def __len__(self):
            return len(self.model_fields_set)

        def __or__(self, other):
            return {**self, **other}

        def __ror__(self, other):
            return {**other, **self}


class Result(_JsonKeys, BaseModel):
    """A command's result, or a part of one.

    A stack may run another version than the CLI. So a new field needs a default, unknown keys
    are kept, and a word that can gain values is a `str` and not an enum.
    """

    # A command builds only the validators that it uses, which keeps the CLI's start quick.
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    @classmethod
    def read(cls, reply: Result | Mapping[str, Any]) -> Self:
        """From this process, or as JSON from a stack."""
        if isinstance(reply, cls):
            return reply
        try:
            return cls.model_validate(reply.as_dict() if isinstance(reply, Result) else reply)
        except ValidationError as error:
            key = ".".join(map(str, error.errors(include_input=False)[0]["loc"]))
            raise BillonceError(
                f"This billonce cannot read {key[:100]!r} in the command's result. The command"
                " may have done its work. Use the same version of billonce as the stack."
            ) from None

    def as_dict(self) -> Json:
        """Only the fields that were given: a default is never reported as a finding."""
        return self.model_dump(mode="json", exclude_unset=True)

    def given(self) -> Json:
        """The fields that were given, as they are, to build a larger result from."""
        return {name: value for name, value in vars(self).items() if name in self.model_fields_set}

    def with_options(self, options: Options) -> Self:
        """A copy in which every suggested command, at any depth, has these options."""

        def add_options(text: str) -> str:
            return text.with_options(options) if isinstance(text, Advice | Command) else text

        result: Self = map_text(self, add_options) if options else self
        return result


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a result, or of JSON, with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Result):
        fields = vars(value) | (value.model_extra or {})
        given = {name: map_text(fields[name], change) for name in value.model_fields_set}
        return value.model_copy(update=given)
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return value
