"""The project's test gate. It stops at the first failure."""

import unittest

from durations import parse_seconds


class ParseSecondsTest(unittest.TestCase):
    def test_one_hour(self):
        self.assertEqual(parse_seconds("1h"), 3600)

    def test_parts_are_summed(self):
        self.assertEqual(parse_seconds("1m30s"), 90)


if __name__ == "__main__":
    unittest.main(failfast=True)
