"""The web dashboard. It reads through `queries`, and acts through `Runtime` and the hub client.

The server renders each page whole. On a server-sent event, the browser requests its page again
and merges the differences into the document.
"""
