"""Text for other programs: Graphviz, trace viewers and compilers."""
