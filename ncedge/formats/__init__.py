"""What is on disk: models, bundles and records, with a reader for each version."""
