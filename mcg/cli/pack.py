from pathlib import Path


def run(
    data: str,
    out: Path,
    /,
    max_side: int | None = None,
    quality: int | None = None,
    classes: str | None = None,
    bands: str | None = None,
) -> None:
    """Write a data set as WebDataset shards and an index.

    Args:
        data: A data set in VisDrone, COCO, YOLO or Pascal VOC format.
        out: A new folder for the shards.
        max_side: Reduce images whose long side has more pixels than this.
        quality: Encode every image again as a JPEG of this quality, 1 to 100. Without it, reduced
            images get 90 and the others keep their bytes.
        classes: Keep, drop, merge or rename classes: car,van or van=car,* or a file.
        bands: The bands to take from multi-band TIFFs, counted from 1, such as 4,3,2.
    """
    from mcg.data.shards.pack import pack

    dataset = pack(data, out, max_side=max_side, quality=quality, classes=classes, bands=bands)
    for name, split in dataset.splits.items():
        print(f"{name}: {len(split):,} images in {len(split.shard_sizes):,} shard(s)")
    print(f"Packed into {out}")
