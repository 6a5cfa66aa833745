"""Detectors: pure functions that know no span, store, clock or lock."""
