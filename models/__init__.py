"""Tensors in, tensors out: dialog models, their losses and beam search."""
