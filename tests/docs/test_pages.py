"""The pages whose examples need no long run, and the links that MkDocs does not see."""

import re

import pytest

from mcg.train.recipe import load_recipe
from tests.guides import DOCS, run_guide


def test_architecture(tmp_path):
    names = run_guide("architecture.md", tmp_path)
    assert (names["logits"].shape, names["cxcywh"].shape) == ((1, 300, 3), (1, 300, 4))


def test_data(data, tmp_path):
    swaps = {"mcg download visdrone data/visdrone\n": "", "data/visdrone": str(data / "raw")}
    names = run_guide("data.md", tmp_path, swaps)
    assert names["image"].size == (names["sample"].width, names["sample"].height)


def test_the_training_pages_recipe(tmp_path):
    text = re.search(r"```yaml\n(.*?)```", (DOCS / "training.md").read_text(), re.DOTALL)[1]
    (tmp_path / "recipe.yaml").write_text(text)
    assert load_recipe(tmp_path / "recipe.yaml").model_config_for(1).decoder_layers == 6


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", (DOCS.parent / page).read_text()):
        file, _, anchor = target.partition("#")
        assert (DOCS.parent / file).is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (DOCS.parent / file).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"\W+", "-", one.lower()) for one in headings], target
