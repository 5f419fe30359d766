"""Charts and pictures of a tensor."""
