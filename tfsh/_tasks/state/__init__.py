"""Tasks for what lasts between commands: partial runs, queues and jobs."""
