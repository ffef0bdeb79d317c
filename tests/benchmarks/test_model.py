"""The whole model, as users run it, against itself unfolded on its reference ops."""

from contextlib import ExitStack
from copy import deepcopy
from itertools import product
from unittest.mock import patch

import onnxruntime
import pytest
import torch
import torchvision

from mcg import build_model, ops
from mcg.data.batches import Batch
from mcg.geometry.size import Size
from mcg.infer.onnx.export import export
from mcg.infer.outputs import best_classes
from mcg.infer.runner import Runner
from mcg.model.weights import Weights
from mcg.runtime.device import has_fast_bfloat16
from mcg.train.distributed.world import join_world
from mcg.train.graphs import EAGER_STEPS, GraphedStep
from mcg.train.recipe import load_recipe
from mcg.train.trainer import Trainer
from tests.benchmarks.settings import LAYOUTS, gpu, graphed
from tests.loss.helpers import random_targets
from tests.model.helpers import trained_like, transformers_rtdetr

OBJECT_COUNTS = [12, 53, 31, 140]  # VisDrone averages 53, with a long tail


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)


def plain_inference(model, pixels, layout, compiled):
    """Ordinary PyTorch, with torchvision's deformable convolution on the CPU. On a GPU it keeps
    ours, because torchvision's gives wrong results in a CUDA graph."""
    model, on_gpu = deepcopy(model).to(pixels.device, memory_format=LAYOUTS[layout]), pixels.is_cuda
    images = (pixels.permute(0, 3, 1, 2) / 255).contiguous(memory_format=LAYOUTS[layout])

    def forward(images):
        c2, c3, c4, c5 = model.backbone(images)  # `model` itself would force channels-last
        return model.decoder(model.neck(c2, c3, c4, model.encoder(c5))).logits.amax(1)

    if on_gpu:
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
                module.half()
        model.decoder.box_code.first.float()
    forward = torch.compile(forward, dynamic=False) if compiled else forward
    our_gather = ops.deform_conv.deform_columns

    @torch.no_grad()
    def call():
        with ops.reference_ops(), ExitStack() as stack:
            if on_gpu:
                stack.enter_context(
                    patch("mcg.ops.deform_conv.deform_columns_reference", our_gather)
                )
                stack.enter_context(torch.autocast("cuda", cache_enabled=False))
            else:
                stack.enter_context(patch("mcg.ops.deform_conv2d", torchvision.ops.deform_conv2d))
            return forward(images)

    return graphed(call, [images]) if on_gpu else call


@pytest.mark.parametrize(
    ("device", "batch", "size", "floor"),
    [
        ("cpu", 1, "640", 1.5),
        ("cpu", 8, "640", 1.2),
        ("cpu", 1, "1280", 1.2),
        ("cpu", 1, "736x1280", 1.2),
        *(
            gpu(batch, size, {(1, "640"): 1.4, (32, "640"): 1.8}.get((batch, size), 1))
            for batch, size in product((1, 8, 32), ("640", "1280", "736x1280"))
        ),
    ],
)
def test_inference(race, benchmark, device, batch, size, floor):
    model, size = trained_like("mcg"), Size.parse(size)
    pixels = torch.randint(
        256, (batch, size.height, size.width, 3), dtype=torch.uint8, device=device
    )
    runner = Runner(model, pixels.device)
    peers = {f"eager {layout}": plain_inference(model, pixels, layout, False) for layout in LAYOUTS}
    if device == "cuda" or (batch, size.width) == (1, 640):  # compiling takes minutes
        peers["compiled channels-last"] = plain_inference(model, pixels, "channels-last", True)
    race(lambda: runner.ranked(pixels, best_classes), peers, floor)
    benchmark.extra_info["fps"] = batch / benchmark.extra_info["ours"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    weights = Weights(trained_like("mcg"), Size(640, 640), tuple("abcdefghij"), tuple(range(10)))
    export(weights, path := tmp_path_factory.mktemp("onnx") / "model.onnx")
    return weights.model, path


def openvino_call(path, images, precision):
    openvino = pytest.importorskip("openvino")
    model = openvino.Core().read_model(path)
    model.reshape(list(images.shape))
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([images])


def onnxruntime_call(path, images, _precision):
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # while ours runs
    session = onnxruntime.InferenceSession(path, settings)
    return lambda: session.run(None, {"images": images})


@pytest.mark.parametrize(
    ("peer", "precision", "floor"),
    [("OpenVINO", "f32", 2), ("OpenVINO", "bf16", 1), ("onnxruntime", "f32", 2)],
)
def test_against_runtimes_on_the_cpu(race, exported, peer, precision, floor):
    """They run our export, at its own size and without NMS."""
    (model, path), cpu = exported, torch.device("cpu")
    if not has_fast_bfloat16(cpu):
        pytest.skip("the floors are for a CPU with bfloat16")
    runner, pixels = Runner(model, cpu), torch.randint(256, (1, 640, 640, 3), dtype=torch.uint8)
    make = openvino_call if peer == "OpenVINO" else onnxruntime_call
    theirs = make(path, pixels.numpy(), precision)
    race(lambda: runner.ranked(pixels, best_classes), {f"{peer}, {precision}": theirs}, floor)


def transformers_step(batch):
    model = transformers_rtdetr("r18").to(batch.pixels.device).train()
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    labels = [
        {"class_labels": classes[:count], "boxes": boxes[:count]}
        for classes, boxes, count in zip(*batch.targets[:3], strict=True)
    ]

    def call(mixed):
        with torch.autocast(batch.pixels.device.type, torch.bfloat16, enabled=mixed):
            loss = model(batch.images(), labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()

    return call


@pytest.mark.parametrize("peer", ["reference ops", "transformers r18"])
@pytest.mark.parametrize(("device", "images", "size"), [("cpu", 4, 320), gpu(4, 640), gpu(16, 640)])
def test_training_step(race, device, images, size, peer):
    """Ours is the whole final model, which has 1.6 times the arithmetic of their r18."""
    with join_world(device) as world:
        recipe = load_recipe(size=size, batch=images)
        pixels = torch.randint(256, (images, size, size, 3), dtype=torch.uint8)
        targets = random_targets(OBJECT_COUNTS * (images // 4), padded=256)
        batch = Batch(pixels, torch.eye(3).repeat(images, 1, 1), *targets).to(world.device)
        schedule = torch.tensor([1e-4, 0.01], device=world.device)
        trainer = Trainer(build_model("mcg"), recipe, world)
        step = trainer.step
        if device == "cuda":
            step = GraphedStep(step, world, on_failure=lambda: pytest.fail("recording failed"))
            for _ in range(EAGER_STEPS):
                step(batch, schedule)
        if peer == "reference ops":
            plain = ops.reference_ops()(Trainer)(build_model("mcg"), recipe, world)
            theirs, floor = ops.reference_ops()(lambda: plain.step(batch, schedule)), 1
        else:
            call = transformers_step(batch)
            theirs, floor = lambda: call(trainer.mixed), 1 if device == "cpu" else 4
        race(lambda: step(batch, schedule), {peer: theirs}, floor)
