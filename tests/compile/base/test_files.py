import pytest

from kxm_compile.base.files import write_atomic


@pytest.mark.parametrize("option", ["durable", "private"])
def test_private_file_and_new_directory_are_owner_only(tmp_path, option):
    path = tmp_path / "state" / "token"
    write_atomic(path, b"content", **{option: True})
    assert path.read_bytes() == b"content"
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_exception_in_before_replace_preserves_original_file(tmp_path):
    def reject_content(temporary_path):
        raise ValueError(temporary_path.read_text())

    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="new"):
        write_atomic(path, b"new", before_replace=reject_content)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
