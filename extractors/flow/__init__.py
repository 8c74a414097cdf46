"""Optical flow: pairs of frames in, the motion of each pixel out."""
