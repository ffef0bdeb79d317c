"""Both protocols from outside the package: pycocotools, and the toolkit's steps in plain loops."""

import math

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

COCO_NAMES = ("AP", "AP50", "AP75", "APs", "APm", "APl")
COCO_NAMES += ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def xywh(xyxy):
    return [[x, y, round(r - x, 6), round(b - y, 6)] for x, y, r, b in xyxy.tolist()]


def truth_of(sample):
    """(box, label, is crowd) of each object."""
    boxes = xywh(sample.xyxy) + xywh(sample.crowd_xyxy)
    labels = sample.labels.tolist() + sample.crowd_labels.tolist()
    return [(boxes[i], labels[i], i >= len(sample.labels)) for i in range(len(boxes))]


def guesses_of(found):
    """(box, label, score) of each detection."""
    return list(zip(xywh(found.xyxy), found.labels.tolist(), found.scores.tolist(), strict=True))


def coco_files(samples, found, classes):
    """What the labels' and the results' JSON files would hold."""
    images, annotations, results = [], [], []
    for one, guesses in zip(samples, found, strict=True):
        size = {"width": one.width, "height": one.height}
        images.append({"id": one.image_id, "file_name": f"{one.name}.jpg", **size})
        for i, (box, label, crowd) in enumerate(truth_of(one)):
            area = box[2] * box[3] if crowd or one.areas is None else float(one.areas[i])
            entry = {"image_id": one.image_id, "category_id": classes.ids[label], "bbox": box}
            annotations.append(
                entry | {"id": len(annotations) + 1, "area": area, "iscrowd": int(crowd)}
            )
        for box, label, score in guesses_of(guesses):
            entry = {"image_id": one.image_id, "category_id": classes.ids[label], "bbox": box}
            results.append(entry | {"score": score})
    categories = [{"id": i, "name": n} for i, n in zip(classes.ids, classes.names, strict=True)]
    return {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }, results


def pycocotools_metrics(labels, results):
    truth = COCO()
    truth.dataset = labels
    truth.createIndex()
    job = COCOeval(truth, truth.loadRes(results), "bbox")
    job.evaluate()
    job.accumulate()
    job.summarize()
    return dict(zip(COCO_NAMES, np.where(job.stats < 0, np.nan, 100 * job.stats), strict=True))


def toolkit_metrics(samples, found):
    images = []
    for one, guesses in sorted(zip(samples, found, strict=True), key=lambda pair: pair[0].name):
        mask = np.zeros((one.height + 1, one.width + 1), int)  # indexed from 1
        for region in xywh(one.ignored_xyxy):
            x, y, w, h = (max(1, int(value)) for value in region)
            mask[y : y + h + 1, x : x + w + 1] = 1
        ranked = sorted(guesses_of(guesses), key=lambda row: -row[2])
        images.append(
            [[r for r in rows if _visible(r[0], mask)] for rows in (truth_of(one), ranked)]
        )

    held = [label for truth, _ in images for label in {row[1] for row in truth}]
    table = {
        label: [
            [_ap_and_ar(images, label, step / 20, cap) for cap in (1, 10, 100, 500)]
            for step in range(10, 20)
        ]
        for label in set(held)
    }
    mean = 100 * np.mean([table[label] for label in held], axis=0)
    ap, ar = mean[:, 3, 0], mean[:, :, 1].mean(0)
    names = ("AP", "AP50", "AP75", "AR1", "AR10", "AR100", "AR500")
    return dict(zip(names, [ap.mean(), ap[0], ap[5], *ar], strict=True))


def hits_at_half_overlap(sample, found):
    image = truth_of(sample), sorted(guesses_of(found), key=lambda row: -row[2])
    labels = sample.labels.tolist()
    return sum(_ap_and_ar([image], k, 0.5, None)[1] * labels.count(k) for k in set(labels))


def _visible(box, mask):
    x, y, w, h = (max(1, int(math.copysign(math.floor(abs(v) + 0.5), v))) for v in box)
    x, y = min(x, mask.shape[1] - 1), min(y, mask.shape[0] - 1)
    return mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5


def _overlap(guess, box, crowd):
    w = min(guess[0] + guess[2], box[0] + box[2]) - max(guess[0], box[0])
    h = min(guess[1] + guess[3], box[1] + box[3]) - max(guess[1], box[1])
    if w <= 0 or h <= 0:
        return 0
    area = guess[2] * guess[3]
    return w * h / (area if crowd else area + box[2] * box[3] - w * h)


def _ap_and_ar(images, label, threshold, cap):
    outcomes, objects = [], 0
    for truth, guesses in images:
        free = [box for box, k, crowd in truth if k == label and not crowd]
        crowds = [box for box, k, crowd in truth if k == label and crowd]
        objects += len(free) + len(crowds)
        for guess, _, score in (row for row in guesses[:cap] if row[1] == label):
            best, chosen = threshold, None
            for i, box in enumerate(free):
                if (iou := _overlap(guess, box, False)) >= best:
                    best, chosen = iou, i
            if chosen is not None:
                del free[chosen]
                outcomes.append((score, True))
            elif not any(_overlap(guess, box, True) >= threshold for box in crowds):
                outcomes.append((score, False))

    recall, precision, hits = [0], [0], 0
    for count, (_, hit) in enumerate(sorted(outcomes, key=lambda outcome: -outcome[0]), 1):
        hits += hit
        recall.append(hits / objects)
        precision.append(hits / count)
    area = highest = 0
    for i in range(len(recall) - 1, 0, -1):
        highest = max(highest, precision[i])
        area += (recall[i] - recall[i - 1]) * highest
    return area, recall[-1]
