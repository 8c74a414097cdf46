"""The work folder at a glance, as one HTML file that opens offline."""
