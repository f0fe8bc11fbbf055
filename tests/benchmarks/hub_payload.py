"""A `jira:issue_updated` payload with the structure of Jira Cloud's: about 4 KB."""

_SITE = "https://shop.example.com"
_API = f"{_SITE}/rest/api/2"
_SUMMARY = "A discount code is applied twice after the basket is reloaded"
_DESCRIPTION = (
    "h3. Steps\n# Add an item to the basket.\n# Enter the code SPRING10.\n# Reload the page.\n\n"
    "h3. Expected\nThe total is reduced by 10%.\n\nh3. Actual\nThe total is reduced by 19%."
)


def build_payload(number):
    """Return the transition of the issue `SHOP-number` to In Progress."""
    issue_id = str(10_000 + number)
    transition = {"field": "status", "fieldtype": "jira", "fieldId": "status"}
    transition |= {"from": "10000", "fromString": "To Do", "to": "3", "toString": "In Progress"}
    return {
        "timestamp": 1_799_400_000_000 + number,
        "webhookEvent": "jira:issue_updated",
        "issue_event_type_name": "issue_generic",
        "user": _USER,
        "issue": {
            "id": issue_id,
            "self": f"{_API}/{issue_id}",
            "key": f"SHOP-{number}",
            "fields": _FIELDS,
        },
        "changelog": {"id": issue_id, "items": [transition]},
    }


def _build_resource(kind, resource_id, name, **fields):
    return {"self": f"{_API}/{kind}/{resource_id}", "id": resource_id, "name": name, **fields}


def _build_avatar_urls(name):
    return {f"{size}x{size}": f"{_SITE}/avatar/{name}?size={size}" for size in (48, 24, 16, 32)}


_ACCOUNT_ID = "0123456789abcdef01234567"
_USER = {
    "self": f"{_API}/user?accountId={_ACCOUNT_ID}",
    "accountId": _ACCOUNT_ID,
    "avatarUrls": _build_avatar_urls(_ACCOUNT_ID),
    "displayName": "Test User",
    "active": True,
    "timeZone": "Etc/UTC",
    "accountType": "atlassian",
}
_STATUS_CATEGORY = _build_resource("statuscategory", 4, "In Progress", key="indeterminate")
_FIELDS = {
    "summary": _SUMMARY,
    "description": _DESCRIPTION,
    "issuetype": _build_resource("issuetype", "10004", "Bug", subtask=False, hierarchyLevel=0),
    "project": _build_resource(
        "project", "10000", "Shop", key="SHOP", avatarUrls=_build_avatar_urls("shop")
    ),
    "status": _build_resource("status", "3", "In Progress", statusCategory=_STATUS_CATEGORY),
    "priority": _build_resource("priority", "2", "High", iconUrl=f"{_SITE}/icons/high.svg"),
    "assignee": _USER,
    "reporter": _USER,
    "created": "2027-01-04T09:12:45.118+0000",
    "updated": "2027-01-08T10:40:02.734+0000",
    "labels": ["checkout", "regression"],
    **{name: [] for name in ("components", "fixVersions", "issuelinks", "attachment", "subtasks")},
    **dict.fromkeys(("resolution", "resolutiondate", "duedate", "environment", "timespent")),
    **dict.fromkeys(f"customfield_{number}" for number in range(10_014, 10_022)),
}
