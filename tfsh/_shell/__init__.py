"""The ways in: argv, scripts, the prompt and named sessions."""
