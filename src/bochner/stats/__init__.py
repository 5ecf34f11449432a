"""Distances and hypothesis tests."""
