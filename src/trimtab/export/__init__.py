"""The greedy policy as a C file or an ONNX model, to run without Python.

`describe` builds one `graph` of a few operations from a policy. `c_source` and `onnx_model` write
that graph out, and know nothing of algorithms.
"""

from trimtab.export.errors import ExportError
from trimtab.export.exporting import export_policy

__all__ = ["ExportError", "export_policy"]
