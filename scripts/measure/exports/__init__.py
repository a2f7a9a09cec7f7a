"""Converts checkpoints for the peers. Each exporter fills the folder that it is given."""
