from tests.clients import hub as hub
