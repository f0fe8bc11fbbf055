"""Fuzzes the compiler with corrupted bytes: it must report in-range findings and never raise."""

import random
import re

import pytest

from kxm_compile import validate
from tests.compile.parsing.samples import SAMPLES

FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\t\r\n \"'\\#&*!|>%@`,:-?[]{}0.\x1b\x80\xff"),
    *(text.encode() for text in ("😀", "\ufeff", "\u2028", "\x85", "\xa0", "\n---\n", ": ", "- ")),
    *(b"\\ud800", b"\\u0000", b"1e999", b"9" * 400, b"null", b"[]", b"{}", b"!!map ", b"? "),
]


def corrupt_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 1, 5, 40])
        copy_offset = rng.randrange(len(content) + 1)
        replacement = rng.choice(
            [b"", content[copy_offset : copy_offset + 30], *rng.sample(FRAGMENTS, 3)]
        )
        content = content[:start] + replacement + content[end:]
    return content


@pytest.mark.parametrize("syntax", SAMPLES)
def test_corrupted_file_produces_in_range_findings(syntax, tmp_path):
    path, rng, codes = tmp_path / f"flow.{syntax}", random.Random(1), set()
    for _ in range(600):
        content = corrupt_bytes(SAMPLES[syntax].encode(), rng)
        path.write_bytes(content)
        lines = re.split(r"\r\n?|\n", content.decode("utf-8-sig", "replace"))
        for diagnostic in validate(path).diagnostics:
            codes.add(diagnostic.code)
            diagnostic.format_explanation().encode()
            for source_range in (diagnostic.source_range, *diagnostic.related):
                assert 1 <= source_range.line <= len(lines), content
                max_column = len(lines[source_range.line - 1]) + 1
                assert 1 <= source_range.column <= source_range.end_column <= max_column, content
    assert {f"invalid_{syntax}", "invalid_utf8", "schema_additionalProperties"} <= codes
