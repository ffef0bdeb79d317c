"""A whole training job: from data and a recipe to weights and a report."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from mcg.data.dataset import Dataset, open_dataset
from mcg.data.shards.store import shown
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.eval.report import Setting, write_report
from mcg.eval.score import Scores
from mcg.infer.duplicates import nms_setting
from mcg.model.rtdetr import RTDETR
from mcg.model.weights import LAST, read_weights
from mcg.runtime.console import counted, notice
from mcg.train.about import about, settings_of
from mcg.train.advice import advice
from mcg.train.begun import continued
from mcg.train.checkpoints import Progress, load_checkpoint
from mcg.train.distributed.voice import one_voice
from mcg.train.distributed.world import World, join_world
from mcg.train.head_start import freeze, inherited, load_first_weights
from mcg.train.log import Log, curves
from mcg.train.loggers import Logger, named_logger
from mcg.train.loggers.tensorboard import TensorBoard
from mcg.train.loop import Loop
from mcg.train.objective import repays_compiling
from mcg.train.options import Options
from mcg.train.passes import Passes, batched
from mcg.train.recipe import Recipe
from mcg.train.run_folder import RunFolder
from mcg.train.sizing import sized
from mcg.train.trainer import Trainer


def train(
    data: Path | str,
    out: Path,
    recipe: Recipe,
    options: Options | None = None,
    loggers: Sequence[Logger] = (),
) -> bool:
    """Train into the folder `out`, or resume the run in it. Returns whether the run is finished."""
    options, folder = options or Options(), RunFolder(Path(out))
    with one_voice(), join_world(options.device) as world, ExitStack() as held:
        options.check()
        with world.together():
            named = map(named_logger, dict.fromkeys(options.logger) if world.leader else ())
            followers = [TensorBoard(), *named, *loggers]

        def prepare() -> tuple[Recipe, Dataset | None]:
            """On the leader alone, since opening plain tars takes a pass over them."""
            source = open_dataset(
                data, options.cache, classes=recipe.classes or None, bands=recipe.bands
            )
            held.enter_context(folder.locked())
            begun = folder.begun_with
            settled = continued(recipe, begun) if begun else inherited(recipe)
            settled = sized(settled, source, world.device)
            settled = batched(settled, source, world)
            Passes.plan(settled, world, options.micro_batch)  # a refusal should precede packing
            packed = folder.prepare(source, settled)
            if folder.finished:
                return settled, None
            # Shards that the run has packed itself are mapped to its classes already.
            shards = open_dataset(packed, bands=recipe.bands) if packed else source
            return settled, _ready(shards.as_listed() if folder.is_old else shards)

        recipe, dataset = world.on_leader(prepare)
        if dataset is None:
            notice(f"{out} is finished already. More --epochs, --steps or --minutes extend it.")
            return True
        with world.together():
            for name in dataset.splits.keys() & {"train", "val"}:  # now rather than hours in
                dataset.split(name).check_files()
        trainer, progress = _start(dataset, recipe, options, folder, world)
        with world.together():
            log, settings = None, settings_of(trainer) | {"data": shown(data)}
            if world.leader:
                steps = progress.step, progress.validated_step
                log = held.enter_context(Log(folder.path, *steps, followers, settings))
        try:
            loop = Loop(trainer, dataset, folder, options, progress, log)
            scores = loop.run()
        except torch.OutOfMemoryError:
            held_at_once = trainer.passes.most
            raise UserError(
                f"out of memory with {held_at_once} images at {recipe.size}. Lower --size, or give "
                f"--micro-batch {max(1, held_at_once // 2)}, which keeps the batch."
            ) from None
        if scores is None:
            notice(f"Saved and stopped at step {progress.step}. The same command resumes.")
            return False
        facts = about(trainer, progress)
        val = loop.val
        world.on_leader(lambda: _finish(folder, scores, val, shown(data), recipe, facts))
        return True


def _ready(dataset: Dataset) -> Dataset:
    dataset = dataset.with_pixel_range().for_training()
    if not dataset.split("train").previews or not dataset.splits.get("val", True):
        raise UserError(f"{dataset.path}: training needs images in both train and val.")
    if not dataset.split("train").most_objects:
        raise UserError(f"{dataset.path}: train has no labelled object. `mcg stats` may say why.")
    if "val" in dataset.splits and not dataset.split("val").most_objects:
        notice("val has no labelled object, so there will be no scores, and `best` will be `last`.")
    return dataset


def _start(
    dataset: Dataset, recipe: Recipe, options: Options, folder: RunFolder, world: World
) -> tuple[Trainer, Progress]:
    split, size = dataset.split("train"), recipe.input_size
    torch.manual_seed(recipe.seed)
    model = RTDETR(recipe.model_config_for(len(dataset.classes)))
    checkpoint = world.on_leader(folder.checkpoints.newest_whole)
    with world.together():
        state, progress = load_checkpoint(checkpoint) if checkpoint else (None, Progress())
        freeze(model, recipe.freeze)
        if state is None:
            load_first_weights(model, recipe, dataset.classes.names)
    torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
    sync_norm = {"auto": None, "on": True, "off": False}[options.sync_norm]
    zero = options.zero if options.engine == "deepspeed" else None
    repays = repays_compiling(recipe, len(split), progress.share, world)
    compile = options.compile or (repays and not (options.no_compile or options.eager))
    trainer = Trainer(model, recipe, world, options.micro_batch, sync_norm, zero, compile)
    if state is not None:
        trainer.load_state_dict(state)
    notice(
        f"{f'Resuming at step {progress.step}:' if state else 'Training'} {recipe.model} at {size} "
        f"on {counted(len(split), 'image')}, batch {recipe.batch}, "
        f"{world.size} × {world.device.type}, "
        f"{'bfloat16' if trainer.mixed else 'float32'}{f', ZeRO {zero}' if zero else ''}.",
    )
    for line in world.on_leader(lambda: list(advice(split, recipe, trainer.queries))):
        notice(line)
    return trainer, progress


def _finish(
    folder: RunFolder,
    scores: Scores,
    val: Split,
    data: str,
    recipe: Recipe,
    facts: dict[str, str],
) -> None:
    nms = nms_setting(read_weights(folder.path / LAST)[2].nms_iou)
    setting = Setting(str(folder.path / LAST), data, "val", recipe.scored_at + nms)
    training = curves(folder.path, "loss", "AP", "AP50", "rate", "images_per_second")
    page = write_report(folder.path, scores, val, setting, training, facts)
    folder.finish()
    notice(f"Finished. The weights are in {folder.path}, and the report is {page}.")
