"""The stages as plain functions, and the files that they read and write."""
