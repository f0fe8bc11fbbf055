from tests.released.conftest import sandbox  # noqa: F401
from tests.released.views import compare_with_release, read_hub_store_views


def test_version_1_store_migrates_whole(sandbox, database_url):  # noqa: F811
    sandbox.environment["KXM_DATABASE_URL"] = database_url
    assert sandbox.run_hub_json("hub", "migrate")["rows"]["runs"]
    (sandbox.hub_directory / ".kxm/state/hub.db").unlink()
    assert compare_with_release("hub_store.json", read_hub_store_views(sandbox)) == []
