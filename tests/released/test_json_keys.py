"""Each command still prints the released keys, exit codes and error codes. Keys may be added."""

import pytest

from tests.released.commands import SCENARIOS
from tests.released.sandbox import DATA_DIRECTORY, read_json
from tests.released.views import find_differences


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_released_keys_are_still_printed(sandbox, scenario):
    expected = read_json(DATA_DIRECTORY / f"keys_{scenario}.json")
    actual = SCENARIOS[scenario](sandbox)
    for record in (*expected.values(), *actual.values()):
        record["keys"] = dict.fromkeys(record["keys"])
    assert list(find_differences(expected, actual)) == []


def test_every_released_command_has_a_success_and_a_failure():
    records = [
        (label, record["exitCode"])
        for scenario in SCENARIOS
        for label, record in read_json(DATA_DIRECTORY / f"keys_{scenario}.json").items()
    ]
    for command in read_json(DATA_DIRECTORY / "command_names.json"):
        exit_codes = {code for label, code in records if f"{label} ".startswith(f"{command} ")}
        assert 0 in exit_codes and exit_codes & {1, 2}, command
