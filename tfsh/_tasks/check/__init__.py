"""The `check` task: will this run from C, on this library?"""
