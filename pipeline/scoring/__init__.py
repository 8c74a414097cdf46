"""The official AVSD scores."""
