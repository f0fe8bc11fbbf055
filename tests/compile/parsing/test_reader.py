import tracemalloc

import pytest

from kxm_compile.parsing.reader import MAX_BYTES, read_document
from tests.compile.parsing.samples import SAMPLES, get_parse_error


def test_oversized_file_is_rejected_with_bounded_memory(tmp_path):
    path = tmp_path / "hub.json"
    with path.open("wb") as file:
        file.truncate(16 * MAX_BYTES["json"])
    tracemalloc.start()
    _, [finding] = read_document(path, "hub.json", "json")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (finding.code, "16 MiB" in finding.message) == ("document_too_large", True)
    assert peak_bytes < 2 * MAX_BYTES["json"]


@pytest.mark.parametrize("syntax", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_identified_in_the_error(syntax, encoding):
    finding = get_parse_error(SAMPLES[syntax].encode(encoding), syntax)
    assert (finding.code, "UTF-16" in finding.message) == ("invalid_utf8", True)
    assert finding.location.document.text == SAMPLES[syntax]


def test_invalid_utf_8_is_reported_at_first_invalid_byte():
    finding = get_parse_error('["ü", "'.encode() + 'café"]'.encode("cp1252"), "json")
    assert (finding.code, finding.location.span.start) == ("invalid_utf8", 10)


@pytest.mark.parametrize("name", [".", "absent.json"])
def test_unreadable_file_produces_a_finding(tmp_path, name):
    document, [finding] = read_document(tmp_path / name, name, "json")
    assert (document.data, finding.code) == (None, "file_unreadable")
