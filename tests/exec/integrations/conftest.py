from tests.support.hub_commands import hub as hub
