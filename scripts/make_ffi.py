"""Write tfsh/_native/_ffi.py from api.cdef: python scripts/make_ffi.py [TARGET]

Parsing the declarations takes cffi a tenth of a second, and loading this table of them under a millisecond.
"""

import sys
from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).parent.parent / "tfsh/_native"

if __name__ == "__main__":
    builder = FFI()
    builder.cdef((NATIVE / "api.cdef").read_text())
    builder.set_source("tfsh._native._ffi", None)
    builder.emit_python_code(sys.argv[1] if len(sys.argv) > 1 else str(NATIVE / "_ffi.py"))
