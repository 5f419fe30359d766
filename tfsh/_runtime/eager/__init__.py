"""The eager context, its handles and the tape."""
