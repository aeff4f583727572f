"""General-purpose helpers that no library provides."""
