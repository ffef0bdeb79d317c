import numpy as np
from PIL import Image

from mcg.images.draw import class_colour, draw_boxes

BLACK = Image.new("RGB", (400, 300))


def test_a_small_object_is_outlined_and_stays_whole():
    drawn = draw_boxes(BLACK, [[200, 100, 210, 110]], [1], "ab", [0.9], legend=False)
    assert drawn.getbbox() == (199, 99, 211, 111)
    assert drawn.getpixel((199, 105)) == class_colour(1)
    assert drawn.crop((200, 100, 210, 110)).getbbox() is None
    assert BLACK.getbbox() is None


def test_a_caption_never_hides_another_box():
    large, small = [100, 100, 200, 200], [104, 90, 112, 98]
    options = {"names": ["car"], "colours": {0: (1, 2, 3)}, "legend": False}
    assert draw_boxes(BLACK, [large], [0], **options).getpixel((100, 95)) == (1, 2, 3)
    assert draw_boxes(BLACK, [large, small], [0, 0], **options).getpixel((100, 95)) == (0, 0, 0)


def test_the_legend_takes_a_free_corner():
    drawn = draw_boxes(BLACK, [[5, 5, 15, 15]], [0], ["car"])
    assert drawn.crop((17, 0, 200, 300)).getbbox() is None
    assert drawn.crop((300, 0, 400, 40)).getbbox() is not None


def test_accents_and_other_alphabets_have_their_own_letters():
    drawn = {draw_boxes(BLACK, [[5, 5, 15, 15]], [0], [name]).tobytes() for name in "éñжщλ"}
    assert len(drawn) == 5


def test_no_boxes_and_wild_boxes():
    assert draw_boxes(BLACK, np.zeros((0, 4)), [], ["car"]).getbbox() is None
    wild = [[np.nan] * 4, [-1e30, -5, np.inf, 20], [50, 50, 10, 10]]
    drawn = draw_boxes(BLACK, wild, [0, 1, 40], [f"two\nlines {n}" for n in range(41)])
    assert drawn.getpixel((200, 20)) == class_colour(1)
