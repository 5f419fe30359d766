"""Options of the commands that describe a cluster or open a port."""

from __future__ import annotations

from tfsh._commands.kit.declare import Option

CLUSTER = Option("--cluster", "list", "each job's tasks, in order; default: from $TF_CONFIG", "JOB=HOST:PORT,...")
TASK = Option("--task", "text", "which of the tasks this is; default: from $TF_CONFIG", "JOB:INDEX")
ALLOW_NETWORK = Option("--allow-network", "switch", "accept that the port is open to all, with no authentication")
