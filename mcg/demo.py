"""The main job in small: generate scenes, then pack, train, score and draw."""

from dataclasses import replace
from pathlib import Path

from mcg.data.loading.augmentation import PLAIN
from mcg.data.scenes import SIDE, write_scenes
from mcg.data.shards.pack import pack
from mcg.eval.benchmark import Benchmark
from mcg.eval.summary import Evaluation
from mcg.files import atomic_folder
from mcg.infer.detector import Detector
from mcg.infer.predict import find_sources, predict
from mcg.runtime.console import notice
from mcg.train.job import train
from mcg.train.options import Options
from mcg.train.recipe import Recipe

# Validation picks the weights and the threshold, so the score comes from a split of its own.
SCENES = {"train": 2000, "val": 100, "test": 200}
PICTURES = 8

RECIPE = Recipe(
    model="mcg-nano",
    size=str(SIDE),
    batch=8,
    epochs=None,
    steps=400,
    rate=6e-3,
    denoising=20,
    augmentation=replace(PLAIN, zoom=(1, 1)),
)


def demo(out: Path, recipe: Recipe = RECIPE) -> Evaluation | None:
    """Each stage is skipped if it is done. Returns None if training was told to stop."""
    scenes, shards, run, drawn = (out / name for name in ("scenes", "shards", "run", "detections"))
    if not scenes.exists():
        notice(f"Generating {sum(SCENES.values()):,} scenes in {scenes}.")
        with atomic_folder(scenes, data=True) as scratch:
            write_scenes(scratch, SCENES)
    if not shards.exists():
        pack(scenes, shards)
    if not train(shards, run, recipe, Options(validations=2)):
        return None
    detector = Detector.load(run)
    if not drawn.exists():
        predict(detector, dict(list(find_sources(scenes / "test").items())[:PICTURES]), drawn)
    benchmark = Benchmark(shards, "test", "coco", "numpy")
    found = list(detector.candidates(benchmark.split))
    return benchmark.of_detections(found, str(run), detector.setting, detector.threshold)
