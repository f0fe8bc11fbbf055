"""Variables that contain a credential under another name."""

from kxm_exec.process import build_child_environment

INHERITED = {
    "KXM_SECRET_NPM": "npm-token-1",
    "REGISTRY_URL": "https://npm-token-1@registry.example",
    "KXM_SECRET_STAGE": "production",
    "NODE_ENV": "production",
}


def test_variable_containing_credential_is_withheld():
    assert build_child_environment({}, INHERITED) == {"NODE_ENV": "production"}


def test_variable_containing_granted_credential_is_inherited():
    environment = build_child_environment({"NPM_TOKEN": "npm-token-1"}, INHERITED)
    assert environment.keys() == {"NPM_TOKEN", "REGISTRY_URL", "NODE_ENV"}


def test_git_config_stays_consistent_when_entry_contains_credential():
    entries = {
        "GIT_CONFIG_COUNT": "2",
        "GIT_CONFIG_KEY_0": "url.https://npm-token-1@git.example.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://git.example",
        "GIT_CONFIG_KEY_1": "user.name",
        "GIT_CONFIG_VALUE_1": "CI",
    }
    assert build_child_environment({}, INHERITED | entries) == {
        "NODE_ENV": "production",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "user.name",
        "GIT_CONFIG_VALUE_0": "CI",
    }
