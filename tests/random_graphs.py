"""Seeded random int8 graphs that between them use every operator, option and awkward range."""

from benchmarks.random_graphs import random_graph

__all__ = ["random_graph"]
