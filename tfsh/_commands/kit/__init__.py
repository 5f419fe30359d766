"""What commands are made of: declarations, shared options, and readers of words."""
