"""From a video to a COLMAP project. `project.py` reads from top to bottom as the method."""
