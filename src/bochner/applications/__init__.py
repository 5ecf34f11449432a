"""Established uses of kernel embeddings, built on the core."""
