"""The Qt parts that both Slicer modules share."""

import sys

if sys.version_info < (3, 12):  # noqa: UP036  Slicer takes no notice of the package's required Python
    raise ImportError("PriorSeg needs Python 3.12 or later; install Slicer 5.10 or later.")
