"""Find where the first NaN or infinity comes from."""
