"""Commands for plugins, filesystems and clusters."""
