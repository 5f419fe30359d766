"""Text for other programs: Graphviz, Model Explorer, trace viewers, TF Serving and compilers."""
