"""Models from other frameworks to a float Graph. Every import is compared with its source."""
