import json
from dataclasses import replace

import pytest

from mcg.train.distributed.sync_norm import SYNC_BELOW
from mcg.train.passes import default_batch
from mcg.train.recipe import Recipe, load_recipe
from tests.train.runs import RECIPE


@pytest.mark.parametrize(
    ("images", "batches"), [(6471, [16, 32, 64, 128, 128, 512]), (300, [16, 16, 32, 64, 128, 512])]
)
def test_the_default_batch_grows_with_the_gpus(images, batches):
    assert [default_batch("cuda", gpus, images) for gpus in (1, 2, 4, 8, 16, 64)] == batches


def test_the_default_batch_is_split_evenly_and_needs_no_synchronised_norms():
    for device in ("cpu", "cuda"):
        for ranks in range(2, 70):
            each, left = divmod(default_batch(device, ranks, 3000), ranks)
            assert each >= SYNC_BELOW and not left


def test_a_batch_of_16_is_kept_however_it_is_given(tmp_path):
    (tmp_path / "mine.yaml").write_text("batch: 16")
    given = Recipe(batch=16), replace(Recipe(), batch=16), load_recipe(tmp_path / "mine.yaml")
    assert all(recipe.changed({"seed": 1}).batch_given for recipe in (*given, load_recipe("paper")))
    assert not load_recipe(seed=1).batch_given


def test_ranks_say_what_they_chose_and_a_resumed_run_keeps_it(run, tmp_path):
    run.recipe = tmp_path / "recipe.yaml"
    run.recipe.write_text(RECIPE.replace("batch: 4\n", ""))
    begun = run.train("--stop-at", 1, ranks=3).succeeded().output
    assert begun.count("Chose batch 24, which is 8 images for each of 3 ranks") == 1
    resumed = run.train("--stop-at", 2).succeeded().output
    assert "Resuming at step 1" in resumed and "batch 24, 1 × cpu" in resumed
    assert json.loads((run.out / "run.json").read_text())["recipe"]["batch"] == 24
