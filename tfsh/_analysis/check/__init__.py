"""What would keep a model from loading or running."""
