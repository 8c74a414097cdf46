"""The feature networks, with the parameter names of their publishers' checkpoints."""
