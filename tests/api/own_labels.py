"""Data on which an untrained model scores well, so that a comparison of scores can fail."""

import json

from mcg import Detector
from mcg.data.scenes import write_scenes


def write_own_labels(folder, weights, objects=10):
    """Generated scenes in `folder`/val, labelled with the best boxes that `weights` find there."""
    write_scenes(folder, {"val": 2})
    file, detector = folder / "val/_annotations.coco.json", Detector.load(weights, device="cpu")
    labels = json.loads(file.read_text()) | {"annotations": []}
    ids = {category["name"]: category["id"] for category in labels["categories"]}
    for image in labels["images"]:
        found = detector(folder / "val" / image["file_name"], threshold=0)[:objects]
        for (left, top, right, bottom), label in zip(
            found.xyxy.tolist(), found.labels, strict=True
        ):
            box = {
                "id": len(labels["annotations"]) + 1,
                "image_id": image["id"],
                "category_id": ids[detector.classes.names[label]],
                "bbox": [left, top, right - left, bottom - top],
            }
            labels["annotations"].append(box)
    file.write_text(json.dumps(labels))
    return folder
