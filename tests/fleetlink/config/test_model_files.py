import msgspec
import pytest

from fleetlearn.model_file import load_model
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError

TASK = '[tasks.road]\nclasses = ["dry", "wet"]\n'


@pytest.mark.parametrize("name", ["vision", "paper"])
def test_built_in_models_survive_the_policy_and_the_disk(name):
    model = load_model(name, 7)
    assert (model.name, model.seed) == (name, 7)
    assert [len(model.tasks[task].classes) for task in ("mnist", "gtsrb")] == [10, 43]
    for form in (msgspec.json, msgspec.msgpack):
        assert form.decode(form.encode(model), type=ModelSpec) == model


def test_a_file_as_windows_saves_it_with_weights_beside_it(tmp_path):
    text = TASK + 'Kind = "Classification"\n[encoder.camera]\nweights = "w.pt"\n'
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    model = load_model(str(tmp_path / "mine.toml"), 0)
    assert (model.name, model.encoder["camera"].weights) == ("mine", str(tmp_path / "w.pt"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tasks]", "needs a task"),
        (TASK.replace("road", '"../road"'), "must start with a letter"),
        (TASK.replace("wet", "DRY"), "a name of its own"),
        ("[tasks.road]", "two classes or more"),
        (TASK + "shape = [3, 32, 32]", r"\[H, W\] or \[H, W, 3\]"),
        (TASK + 'part = "lidar"', "not in the encoder"),
        (TASK + "agument = false", "Did you mean tasks.road.augment"),
        (TASK + 'source = "gnss_speed"', "gnss_speed makes a regression"),
        (TASK + "label_smoothing = 1", "label_smoothing"),
        (TASK + 'label_smoothing = 0.1\nkind = "segmentation"', "are for a classification"),
        (TASK + 'temperature = 2\nkind = "segmentation"', "are for a classification"),
        (TASK + 'relight = true\nkind = "segmentation"', "are for a classification"),
        (TASK + 'relight = true\ninput = "signal"', "relight is for images"),
        (TASK + "temperature = 0", "temperature"),
        (TASK + 'label_smoothing = 0.1\nloss = "torch.nn:NLLLoss"', "with the built-in loss"),
        ('[tasks.road]\nkind = "custom"', "needs a decoder and a loss"),
    ],
)
def test_a_wrong_file_is_explained(text, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=f"mine.toml.*{cause}"):
        load_model(str(tmp_path / "mine.toml"), 0)


def test_an_unknown_name_lists_the_built_in_models():
    with pytest.raises(UserError, match="paper, path, vision"):
        load_model("visoin", 0)
