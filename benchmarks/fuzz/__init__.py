"""A seeded fuzzer for all that tinyseg parses. See docs/limits.md."""
