"""The feature networks, with the parameter names of their publishers' checkpoints.

Each gives flat rows. One with a classifier keeps it unused, and names it in `classifier_path`.
"""

KINETICS_CLASSES = 400
