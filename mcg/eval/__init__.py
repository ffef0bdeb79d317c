"""Scoring protocols and reports."""
