import os
import subprocess
from random import Random

import pytest

from kxm_compile.editing.editor import EditError
from kxm_compile.editing.file_rewrite import FileRewrite

BOM = b"\xef\xbb\xbf"


def test_write_preserves_bom_mode_and_symlink(working_directory):
    target, link = working_directory / "real.yaml", working_directory / "link.yaml"
    target.write_bytes(BOM + b"a: 1\r\n")
    target.chmod(0o640)
    link.symlink_to(target)
    FileRewrite(link, "a: 1\r\n", "a: 2\r\n", 1).write_file()
    assert link.is_symlink()
    assert target.read_bytes() == BOM + b"a: 2\r\n"
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(working_directory.iterdir()) == [link, target]


@pytest.mark.parametrize("old_text", ["a: 1\n", None])
def test_concurrently_modified_file_is_not_overwritten(working_directory, old_text):
    path = working_directory / "flow.yaml"
    path.write_bytes(b"a: 7\n")
    with pytest.raises(EditError, match="changed"):
        FileRewrite(path, old_text, "a: 2\n", 1).write_file()
    assert path.read_bytes() == b"a: 7\n"
    assert list(working_directory.iterdir()) == [path]


def test_new_file_gets_default_mode(working_directory):
    path, reference = working_directory / "new.yaml", working_directory / "reference.yaml"
    reference.touch()
    FileRewrite(path, None, "a: 1\n", 1).write_file()
    assert (path.read_bytes(), path.stat().st_mode) == (b"a: 1\n", reference.stat().st_mode)


def test_failed_write_preserves_original_file(working_directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = working_directory / "flow.yaml"
    path.write_bytes(b"a: 1\n")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        FileRewrite(path, "a: 1\n", "a: 2\n", 1).write_file()
    assert path.read_bytes() == b"a: 1\n"
    assert list(working_directory.iterdir()) == [path]


@pytest.mark.parametrize("name", ["flow.yaml", "my flöw.yaml"])
def test_git_applies_diff_with_bom_crlf_and_no_final_newline(working_directory, name):
    old_text, new_text = "a: 1\r\nb: \u2028é\r\nc: 1", "a: 2\r\nb: \u2028é\r\nc: 2"
    path = working_directory / name
    path.write_bytes(BOM + old_text.encode())
    patch = FileRewrite(path, old_text, new_text, 2).format_diff()
    subprocess.run(["git", "apply"], input=patch.encode(), check=True, capture_output=True)
    assert path.read_bytes() == BOM + new_text.encode()


def test_diff_masks_secrets(working_directory):
    old_text = '{\n"secret": "correct-horse-battery",\n"maxTransitions": 1\n}'
    path = working_directory / "hub.json"
    path.write_bytes(old_text.encode())
    patch = FileRewrite(path, old_text, old_text.replace("1", "2"), 1).format_diff()
    assert '+"maxTransitions": 2' in patch
    assert "horse" not in patch


def build_lines(line_count, prefix="line"):
    return [f"{prefix} {index}\n" for index in range(line_count)]


def test_git_applies_diffs_of_random_changes(working_directory):
    patch, expected = "", {}
    for seed in range(200):
        rng = Random(seed)
        old_lines = rng.choices(build_lines(rng.choice([2, 50])), k=rng.randint(1, 80))
        new_lines = [*old_lines, "end" if seed % 5 == 0 else "end\n"]
        for _ in range(rng.randint(0, 6)):
            index = rng.randrange(len(new_lines))
            removed_count = min(rng.choice([0, 1, 2, 30]), len(new_lines) - 1 - index)
            new_lines[index : index + removed_count] = build_lines(rng.choice([0, 1, 2, 40]), "new")
        path = working_directory / str(seed)
        path.write_bytes("".join(old_lines).encode())
        expected[path] = "".join(new_lines)
        patch += FileRewrite(path, "".join(old_lines), expected[path], 1).format_diff()
    subprocess.run(["git", "apply"], input=patch.encode(), check=True, capture_output=True)
    assert {path: path.read_bytes().decode() for path in expected} == expected


def test_diff_marks_only_changed_lines(working_directory):
    old_lines, added_lines = build_lines(40), build_lines(100, "new")
    new_lines = old_lines.copy()
    new_lines[38:38] = added_lines
    del new_lines[20]
    new_lines[5] = "five\n"
    rewrite = FileRewrite(working_directory / "file", "".join(old_lines), "".join(new_lines), 1)
    patch = rewrite.format_diff()
    lines = patch[patch.index("@@") :].splitlines(keepends=True)
    assert [line[1:] for line in lines if line[0] == "-"] == [old_lines[5], old_lines[20]]
    assert [line[1:] for line in lines if line[0] == "+"] == ["five\n", *added_lines]
    assert [line for line in lines if line[0] == "@"] == [
        "@@ -3,7 +3,7 @@\n",
        "@@ -18,7 +18,6 @@\n",
        "@@ -36,5 +35,105 @@\n",
    ]
