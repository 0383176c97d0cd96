"""Immutable data shared between layers: motion requests, proposals, selections and campaigns."""
