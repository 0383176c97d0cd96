"""Creation, revision and snapshots of motion proposals."""
