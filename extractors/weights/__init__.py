"""The networks' weights: where they are published, their file formats, and loading them."""
