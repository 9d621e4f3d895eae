"""Models on disk: reading them lazily, and the containers that we write."""
