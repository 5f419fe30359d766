"""The full-screen browser. Only `app` knows of prompt_toolkit, and only `errands` of threads and the library."""
