"""Columns to features and back.

Only ``cells``, ``numbers``, ``dates``, ``styles``, ``frames`` and ``inference`` import Polars. The
others import those where cells arrive, so that a stored encoding reads an array without it.
"""
