import numpy as np
import pytest
import torch

from models.mtn import MTN
from models.settings import ModelSettings
from pipeline.batches import Examples
from pipeline.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from pipeline.dialogs import Dialog
from pipeline.errors import StageError
from pipeline.tokens import TokenizedSplit
from pipeline.training import Trainer, learning_rate
from pipeline.vocabulary import Vocabulary

VOCABULARY = Vocabulary(["<unk>", "<blank>", "<sos>", "<eos>", "?", "yes", "no"])
SMALL = {"features": [], "width": 16, "heads": 2, "layers": 1, "dropout": 0.1, "warmup_steps": 10}


def answering(answers, settings):
    dialogs = [Dialog(image_id="A", dialog=[{"question": "?", "answer": a}]) for a in answers]
    return Examples(TokenizedSplit.encode(dialogs, VOCABULARY), settings, [])


def trainer_of(device="cpu", **changes):
    torch.manual_seed(0)
    return Trainer(MTN(ModelSettings(**SMALL | changes), len(VOCABULARY), []), torch.device(device))


def test_the_learning_rate_peaks_after_the_warm_up():
    rates = [learning_rate(step, ModelSettings()) for step in range(1, 52_001)]
    assert (np.argmax(rates) + 1, max(rates)) == (13_000, pytest.approx(3.88e-4, rel=1e-2))
    assert rates[6499] == pytest.approx(max(rates) / 2) == rates[-1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_best_epoch_is_kept_and_not_the_last(device):
    trainer = trainer_of(
        device, epochs=12, batch_size=4, learning_rate_factor=0.1, label_smoothing=0.0
    )
    train, valid = (answering(a, trainer.settings) for a in (["yes"] * 16, ["yes", "no"]))
    epochs = trainer.fit(train, valid, "train")
    best = min(epoch.valid_loss for epoch in epochs)
    assert epochs[-1].train_loss < epochs[0].train_loss / 2
    assert best < epochs[-1].valid_loss
    assert trainer.evaluate(valid) == pytest.approx(best)


def test_a_loss_that_is_not_finite_stops_training():
    trainer = trainer_of(learning_rate_factor=1e30)
    examples = answering(["yes"] * 4, trainer.settings)
    with pytest.raises(StageError, match="not finite"):
        trainer.fit(examples, examples, "train")


def test_a_checkpoint_stands_alone(tmp_path):
    model = MTN(ModelSettings(**SMALL | {"features": ["a"]}), len(VOCABULARY), [5])
    features = [{"width": 5, "recipe": {"extractor": "vggish"}}]
    save_checkpoint(tmp_path / "m.safetensors", Checkpoint(model, VOCABULARY, features))
    loaded = load_checkpoint(tmp_path / "m.safetensors", torch.device("cpu"))
    assert (loaded.model.settings, loaded.features) == (model.settings, features)
    assert loaded.vocabulary.words == VOCABULARY.words
    torch.testing.assert_close(loaded.model.state_dict(), model.state_dict())
