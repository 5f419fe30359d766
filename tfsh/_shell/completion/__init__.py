"""Completion, in two steps: `places` says what kind of word the cursor is in, and `candidates` which ones there are.

`line` serves the prompt, and `unix` the Unix shells.
"""
