import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from mrisr_tf import InputError
from mrisr_tf.presets.recipe import Recipe, load_recipe


def test_the_defaults_are_the_recipe_of_fast():
    assert load_recipe("fast") == Recipe()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("paper-transfer", {"freeze_at": 500, "thaw_every": 500}),
        ("paper-kernel", {"kernel_weight": 1.0}),
        ("paper-edge", {"edges": "magnitude"}),
    ],
)
def test_each_of_the_papers_recipes_adds_one_idea_to_its_unet(name, change):
    assert load_recipe(name) == replace(load_recipe("paper-unet"), **change)


def test_the_paper_recipe_joins_the_head_the_kernel_loss_and_transfer_learning():
    expected = replace(load_recipe("paper-transfer"), linear_head=True, kernel_weight=1.0)
    assert load_recipe("paper") == expected


@pytest.mark.parametrize(("version", "weight"), [("0.1.0", 1.0), ("0.2.0", 0.3)])
def test_a_stored_recipe_keeps_its_values_and_gets_those_of_its_version(version, weight):
    path = Path(__file__).parents[1] / "stored" / version / "recipe.toml"
    added = {"flips": False, "grow": False, "thick_share": 0.3, "acquired_kspace_weight": weight}
    added |= {"context": False, "linear_head": False}
    assert tomllib.loads(load_recipe(path).to_toml()) == added | tomllib.loads(path.read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_saved_recipe_reads_back(tmp_path, encoding):
    recipe = Recipe(widths=(8, 16), blocks=(0, 2), learning_rate=1, seed=3)
    (tmp_path / "r.toml").write_text(recipe.to_toml(), encoding, newline="\r\n")
    assert load_recipe(tmp_path / "r.toml") == recipe


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("learning-rate = 0.1", "did you mean 'learning_rate'"),
        ("epochs = 2.5", "epochs = 2.5. Expected `int`"),
        ("epochs = true", "epochs = True. Expected `int`"),
        ("epochs = 0", "epochs = 0. Expected `int` >= 1"),
        ("learning_rate = nan", "learning_rate = nan. Expected `float` > 0"),
        ("learning_rate = '0.1'", "learning_rate = '0.1'. Expected `float`"),
        ("validation_share = 10", "validation_share = 10. Expected `float` <= 1"),
        ("widths = 32", "widths = 32. Expected `array`"),
        ("widths = []", "Expected `array` of length >= 1"),
        ("widths = [8, 16]", "one number for each"),
        ("patch_size = 60", "multiple of 8"),
        ("edges = 'magnitud'", "did you mean 'magnitude'"),
        ("edges = 'complex'", 'needs network = "paper"'),
        ("augment = 0", "augment = 0. Expected `bool`"),
        ("factor = 0.5", "above 1"),
        ("core_share = 1", "core_share = 1. Expected `float` < 1"),
        ("kernel_size = 12", "odd"),
        ("epochs: 3", "TOML"),
    ],
)
def test_a_fault_in_a_recipe_is_named(tmp_path, text, words):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_recipe(tmp_path / "r.toml")
