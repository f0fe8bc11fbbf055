import pytest

from kxm_exec.queries.log_pages import LogStream
from kxm_exec.runtime.workspace import logs


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_BYTES", 10)
    return LogStream(tmp_path, "output")


def write_output(stream, data):
    with logs.ProcessLog(stream.directory, []) as log:
        log.open_part("output")(data)
    return log


@pytest.mark.parametrize("max_bytes", [1, 5, 7, 100])
def test_pages_split_no_character_across_segments(stream, max_bytes):
    text = "aé€😀" * 3 + "€😀"
    write_output(stream, text.encode())
    texts, offset = [], 0
    while offset < stream.get_size():
        page = stream.read_page(offset, max_bytes)
        texts.append(page.text)
        offset = page.next_offset
    assert "".join(texts) == text


def test_a_long_log_retains_its_start_and_end_at_stable_offsets(stream):
    write_output(stream, b"".join(b"line %04d\n" % index for index in range(100)))
    assert sum(path.stat().st_size for path in stream.directory.iterdir()) == 40
    assert stream.get_size() == 1000
    assert stream.read_page(980, 10).text == "line 0098\n"
    assert stream.read_page(500, 10) == ("line 0097\n", 970, 980, 470)
    assert stream.read_text() == (
        "line 0000\n\n[960 bytes omitted]\nline 0097\nline 0098\nline 0099\n"
    )


def test_a_character_that_an_omission_splits_does_not_stall_the_reader(stream):
    write_output(stream, "€".encode() * 40)
    assert [page.next_offset for page in stream.iterate_pages()] == [10, 120]


def test_an_incomplete_character_is_left_for_the_next_page(stream):
    write_output(stream, "a€".encode()[:-1])
    assert stream.read_page() == ("a", 0, 1, 0)
    assert stream.read_page(1, is_complete=True) == ("\ufffd", 1, 3, 0)


def test_offsets_outside_the_log_read_as_empty(stream):
    assert stream.read_page(7) == ("", 7, 7, 0)
    write_output(stream, b"x" * 25)
    assert stream.read_page(99) == ("", 99, 99, 0)


def test_a_failed_write_is_a_note(tmp_path):
    (note,) = write_output(LogStream(tmp_path / "missing", "output"), b"text").notes
    assert "the `output` log" in note and "is incomplete" in note
