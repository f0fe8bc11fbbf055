"""The API reference lists exactly the hub's routes, error codes and settings."""

import re

from tests.support import ROOT
from tests.support.manual import read_page

PAGE = read_page("hub-api.md")
FILES = [*(ROOT / "kxm_exec/hub").rglob("*.py"), ROOT / "kxm_exec/signing.py"]
SOURCE = "".join(path.read_text(encoding="utf-8") for path in FILES)


def test_reference_lists_every_route(start_hub):
    route_names = {route.name for route in start_hub().server.router.routes}
    assert set(re.findall(r"^\| `([A-Z]+ /\S+)`", PAGE, re.MULTILINE)) == route_names


def test_reference_lists_every_error_code():
    rows = re.findall(r"^\| (\d[\d, ]+) \| (.+?) \|", PAGE, re.MULTILINE)
    statuses_by_code = {
        code: statuses for statuses, codes in rows for code in re.findall(r"\w+", codes)
    }
    raised_errors = re.findall(r'HttpError\(\s*(\d+),\s*"(\w+)"', SOURCE)
    assert raised_errors
    for status, code in raised_errors:
        assert status in statuses_by_code[code]
    assert statuses_by_code.keys() >= set(re.findall(r'SignatureError\("(\w+)"', SOURCE))
    assert [code for code in statuses_by_code if f'"{code}"' not in SOURCE] == []


def test_reference_lists_every_setting():
    assert [name for name in re.findall(r'"(KXM_\w+)"', SOURCE) if f"`{name}`" not in PAGE] == []
