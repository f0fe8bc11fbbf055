import pytest

from kxm_compile.base.errors import UsageError
from kxm_exec.base.database_url import read_database_url
from kxm_exec.process import build_child_environment


@pytest.mark.parametrize(
    "text", ["postgres://me:s%40cret@db:5/hub", " postgresql://db:5/hub?password=s%40cret\n"]
)
def test_url_prints_without_password(text):
    url = read_database_url({"KXM_DATABASE_URL": text})
    assert (str(url), url.passwords) == ("postgresql://db:5/hub", {"s%40cret", "s@cret"})
    assert "cret" not in repr(url)


@pytest.mark.parametrize(
    "text", ["postgres://me:s@cret@db/hub", "postgres://me:s/cret@db/hub", "password=secret"]
)
def test_invalid_url_is_not_quoted(text):
    with pytest.raises(UsageError, match="KXM_DATABASE_URL must") as error:
        read_database_url({"KXM_DATABASE_URL": text})
    assert "cret" not in str(error.value)


def test_url_is_withheld_from_children():
    assert build_child_environment({}, {"KXM_DATABASE_URL": "postgres://me:secret@db/hub"}) == {}
