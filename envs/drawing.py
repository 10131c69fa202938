"""Pictures of a MuJoCo scene that need no display and no OpenGL."""

from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from eqlctl.arrays import Array

WIDTH, HEIGHT = 640, 280
_OVERSAMPLING = 2
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 16)])


class View(NamedTuple):
    """An orthographic camera on the origin that shows at least `width` by `height` metres."""

    width: float
    height: float
    elevation: float = 0.0


def draw(model: mujoco.MjModel, data: mujoco.MjData, view: View) -> Array:
    """(HEIGHT, WIDTH, 3) bytes: the outline of each box and capsule, filled, children over parents."""
    size = _OVERSAMPLING * np.array([WIDTH, HEIGHT])
    pixels_per_metre = min(size / (view.width, view.height))
    camera = np.array([[1, 0, 0], [0, -np.sin(view.elevation), -np.cos(view.elevation)]]).T
    image = Image.new("RGB", tuple(size.tolist()), "white")
    pen = ImageDraw.Draw(image)
    for geom in range(model.ngeom):
        centre, axes, extent = data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_BOX:
            points = (centre + (_CORNERS * extent) @ axes.T) @ camera
        else:
            ends = [(centre + side * extent[1] * axes[:, 2]) @ camera for side in (-1, 1)]
            points = np.vstack([end + extent[0] * _CIRCLE for end in ends])
        outline = points[ConvexHull(points).vertices] * pixels_per_metre + size / 2
        colour = tuple(int(255 * channel) for channel in model.geom_rgba[geom, :3])
        pen.polygon(outline.ravel().tolist(), fill=colour)
    return np.array(image.reduce(_OVERSAMPLING))
