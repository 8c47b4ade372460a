"""Tensors as pictures: how their axes are read, which range is assumed, and the grid and five crops.

Pictures are made with NumPy and Pillow, which any thread may use, and arranged with HTML.
"""

from tfnb.view.images.gallery import default_crop, images_html
from tfnb.view.images.layout import Layout, layout_of, opens_as_image
from tfnb.view.ranges import RANGES

__all__ = ["RANGES", "Layout", "default_crop", "images_html", "layout_of", "opens_as_image"]
