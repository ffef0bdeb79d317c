import numpy as np

from mcg.data.scenes import scene


def test_scenes_hold_5_to_20_objects_of_8_to_24_pixels_in_three_classes():
    scenes = [scene(np.random.default_rng(seed))[1] for seed in range(100)]
    labels, xyxy = map(np.array, zip(*(one for objects in scenes for one in objects), strict=True))
    sides = xyxy[:, 2:] - xyxy[:, :2]
    assert (min(map(len, scenes)), max(map(len, scenes))) == (5, 20)
    assert (sides.min(), sides.max(), set(labels)) == (8, 24, {0, 1, 2})
