"""TensorFlow servers: their addresses, whether they answer, and requests that depend on one."""
