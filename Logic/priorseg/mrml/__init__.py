"""Slicer's nodes to images and back, and every job from nodes to nodes. No Qt."""
