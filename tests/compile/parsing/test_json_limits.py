import json

import pytest

from kxm_compile.parsing.json_limits import MAX_STRING_LENGTH, MAX_VALUES
from tests.compile.parsing.samples import (
    get_parse_error,
    parse_valid,
)


def test_depth_limit_is_exact_and_ignores_brackets_in_strings():
    bracket_strings = ", ".join([json.dumps('é[{"\\' * 15_000)] * 2)
    parse_valid(f"[{bracket_strings}, {'[' * 63}{']' * 64}", "json")
    finding = get_parse_error(text := f"[{bracket_strings}, {'[' * 64}{']' * 65}", "json")
    assert (finding.code, finding.location.span.start) == ("depth_limit", text.rindex("["))


def test_value_limit_is_exact_and_ignores_keys_and_string_content():
    seven_values = json.dumps({"a,": [], 'b":': {}, "c": ['[,{"\\', -1.5, None]}, indent=1)

    def build_array(value_count):
        return f"[{'0, ' * (value_count - 8)}{seven_values}]\n"

    parse_valid(build_array(MAX_VALUES), "json")
    assert get_parse_error(build_array(MAX_VALUES + 1), "json").code == "node_limit"


def test_depth_limit_takes_precedence_over_value_limit():
    assert get_parse_error("[" * 2 * MAX_VALUES, "json").code == "depth_limit"


@pytest.mark.parametrize(
    "padding_length", [0, 1, MAX_STRING_LENGTH - 3, MAX_STRING_LENGTH - 2, 3 * MAX_STRING_LENGTH]
)
def test_string_limit_is_exact_at_any_offset(padding_length):
    parse_valid(
        f'[{" " * padding_length}"{"é" * MAX_STRING_LENGTH}", {" " * 2 * MAX_STRING_LENGTH}""]',
        "json",
    )
    finding = get_parse_error(f'[{" " * padding_length}"{"é" * MAX_STRING_LENGTH}!"]', "json")
    assert (finding.code, finding.location.span.start) == ("scalar_limit", padding_length + 1)
