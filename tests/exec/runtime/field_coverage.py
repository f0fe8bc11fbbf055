"""Links the fields of the workflow schema to the tests that exercise them."""


def covers_fields(*field_names):
    """Mark a test as covering `field_names`. `test_manual` reads the marks from the source."""
    return lambda test: test
