"""From the names that the user gave to a validated run. None of this needs a session."""
