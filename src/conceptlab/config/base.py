"""The base class and field types of all config models."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from conceptlab.errors import suggest_choices


def _check_name(name: str) -> str:
    plain = all(character.isalnum() or character in "_-. " for character in name)
    if not (name and plain and name[0].isalnum() and name == name.strip()):
        raise ValueError(
            f"{name!r} cannot name a directory: start with a letter or digit, and use letters, "
            "digits, spaces, '_', '-' and '.' only."
        )
    return name


def _check_distinct(values: list[Any]) -> list[Any]:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value!r} is listed twice.")
    return values


Name = Annotated[str, AfterValidator(_check_name)]
Distinct = AfterValidator(_check_distinct)


class BaseConfig(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            unknown = [key for key in value if key not in cls.model_fields]
            if unknown:
                raise ValueError(
                    " ".join(
                        f"Unknown key {k!r}. {suggest_choices(k, cls.model_fields)}"
                        for k in unknown
                    )
                )
        return value
