"""The `export` task: write the model, or something made from it."""
