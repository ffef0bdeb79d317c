import pytest

from mcg.errors import UserError
from mcg.train.recipe import load_recipe


def test_the_paper_recipe_is_the_papers():
    paper = load_recipe("paper")
    assert (paper.size, paper.epochs, paper.batch, paper.optimizer) == ("640", 300, 4, "adamw")
    assert (paper.rate_at(10_000, 0.5), paper.weight_decay) == (1e-4, 1e-4)


@pytest.mark.parametrize("steps", [1, 20, 1300, 120_000])
def test_the_schedule_follows_the_runs_length(steps):
    recipe = load_recipe(steps=steps)
    rates = [recipe.rate_at(step, step / steps) for step in range(steps)]
    assert min(rates) > 0 and rates[0] < 1e-4
    if steps > 1:
        assert rates[steps // 10] == rates[steps // 2] == 2e-3
        assert rates[int(0.8 * steps)] == pytest.approx(1e-3)
        assert recipe.ema_weight_at(steps) == 1 / (1 + steps / 20)


def test_the_rate_follows_the_batch():
    assert load_recipe(batch=64).rate_at(1000, 0.5) == 4e-3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_override_a_file_which_overrides_its_base(tmp_path, encoding):
    file = tmp_path / "mine.yaml"
    text = "base: paper\r\nsize: 700\r\nrate: 3e-4\r\nsteps: 5\r\naugmentation: {mosaic: 1}\r\n"
    file.write_bytes(text.encode(encoding))
    recipe = load_recipe(file, minutes=2, seed=None)
    assert (recipe.size, recipe.rate, recipe.batch, recipe.seed) == ("704", 3e-4, 4, 0)
    assert (recipe.epochs, recipe.steps, recipe.minutes) == (None, None, 2)
    assert (recipe.augmentation.mosaic, recipe.augmentation.flip) == (1, 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch: 0", "batch = 0: .*greater than 0"),
        ("rate: .nan", "rate = nan"),
        ("bacth: 3", "bacth = 3: no such setting"),
        ("augmentation: {mosiac: 1}", "augmentation.mosiac = 1: no such setting"),
        ("augmentation: {zoom: [2, 1]}", "zoom"),
        ("steps: 1\nepochs: 2", "one of epochs, steps and minutes"),
        ("batch: 4\n  rate: [", "2: not valid YAML"),
        ("- a list", "expected lines"),
        ("base: slow", "fast, paper"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=f"bad.yaml:.*{message}"):
        load_recipe(tmp_path / "bad.yaml")


def test_a_recipe_sets_the_models_fields_and_the_loss(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "context_dilation: 3\narchitecture: {decoder_layers: 2}\nloss: {weights: {l1: 1}}"
    )
    recipe = load_recipe(tmp_path / "r.yaml")
    config = recipe.model_config_for(4)
    assert (config.context_dilation, config.decoder_layers, config.classes) == (3, 2, 4)
    assert recipe.loss.weights == {"class": 1, "l1": 1, "giou": 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": {"dilation": 3}}, "dilation = 3: no such setting"),
        ({"context_dilation": 0}, "context_dilation = 0"),
        ({"width": 100}, "multiple of 16"),
        ({"loss": {"weights": {"l1": -1}}}, "loss.weights.l1 = -1"),
    ],
)
def test_bad_model_fields_and_loss_weights_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        load_recipe(**changes)
