import pytest

from mcg import build_model
from mcg.geometry.size import Size
from mcg.train.memory import images_that_fit, saved_bytes

GIB = 2**30


def test_saved_memory_grows_with_the_pixels_and_shrinks_with_precision():
    model = build_model("mcg")
    small, large = (saved_bytes(model, Size(side, side), mixed=True) for side in (640, 1280))
    assert large / small == pytest.approx(4, rel=0.1)
    assert saved_bytes(model, Size(640, 640), mixed=False) > 1.5 * small


@pytest.mark.parametrize(("side", "memory", "fit"), [(640, 80, 16), (1280, 16, 8), (2048, 2, 1)])
def test_a_batch_is_cut_only_where_memory_is_short(side, memory, fit):
    assert images_that_fit(build_model("mcg"), Size(side, side), 16, True, memory * GIB) == fit
