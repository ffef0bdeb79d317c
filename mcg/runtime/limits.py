"""Limits on input. They lie far above real use, and stop a wrong file before it fills memory."""

MAX_PIXELS = 170_000_000  # the largest aerial cameras take 150 million
MAX_PIXEL_BYTES = 2 * 2**30  # of an image with many bands or bits, once decoded
MAX_OBJECTS = 50_000  # in one image; VisDrone's most crowded holds 902
MAX_LABEL_BYTES = 32 * 2**20  # a file that labels one image, or lists names
MAX_SEQUENCE_BYTES = 256 * 2**20  # a file that labels every frame of a video
MAX_COCO_BYTES = 2 * 2**30  # a file that labels a whole split; COCO's own takes 450 MB
MAX_CLASSES = 10_000  # where no file names them and they follow from the highest number used
