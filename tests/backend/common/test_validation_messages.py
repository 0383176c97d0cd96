import pytest
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from backend.common.validation_messages import format_validation_error


class ExampleLimits(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_speed: float = Field(0.5, le=1)


def format_error(content):
    with pytest.raises(ValidationError) as error_info:
        ExampleLimits.model_validate(content)
    return format_validation_error(error_info.value, ExampleLimits)


def test_validation_message_for_out_of_range_number_names_key_and_value():
    message = format_error({"max_speed": 2.5})
    assert "max_speed" in message
    assert "2.5" in message


@pytest.mark.parametrize("key", ["max_speed", "api_key"])
def test_validation_message_for_string_omits_value(key):
    message = format_error({key: "secret-text"})
    assert key in message
    assert "secret-text" not in message


def test_validation_message_for_misspelled_key_suggests_known_key():
    assert "max_speed" in format_error({"max_sped": 0.5})
