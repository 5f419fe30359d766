"""Move elements in and out of queues without losing or repeating one."""
