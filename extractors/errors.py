"""What can go wrong with the files that a user gives to an extractor."""


class VideoError(Exception):
    """One video cannot be read. The message is the cause; the caller knows the file."""


class SetupError(Exception):
    """A recipe cannot run on any video, until the user installs or fetches something."""


class WeightsError(SetupError):
    """A checkpoint is missing or does not belong to its network."""
