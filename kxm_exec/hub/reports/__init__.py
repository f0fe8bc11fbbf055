"""Retrospectives and improvement reports."""
