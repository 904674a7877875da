"""The passes that follow `import_onnx`."""

from xdsl.passes import ModulePass

from rabbet.passes.fold_affine import FoldAffine
from rabbet.passes.fold_qdq import FoldQdq
from rabbet.passes.normalize_codes import NormalizeCodes
from rabbet.passes.solve_layout import SolveLayout

ONNX_PASSES: tuple[ModulePass, ...] = (NormalizeCodes(), FoldAffine(), FoldQdq(), SolveLayout())
"""They leave what the TFLite importer gives: quantised NHWC operators, between the model's own ends."""
