"""The `npu` dialect: what to compute, on whole tensors whose types carry their quantisation."""
