"""The train and generate stages. Each fills the folder of its artifact."""

from pathlib import Path
from typing import Any

import torch

from models.mtn import MTN
from models.search import beam_search
from pipeline.batches import Examples
from pipeline.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from pipeline.devices import pick_device
from pipeline.dialogs import with_answers
from pipeline.errors import InputError
from pipeline.files import write_json
from pipeline.job import ANSWERS_FILE, TRAINING_FILE, WEIGHTS_FILE, Job, split_of
from pipeline.progress import Bar
from pipeline.scoring.metrics import UNTRAINED_KEY
from pipeline.tokens import TOKENS_FILE, TokenizedSplit
from pipeline.training import Trainer
from pipeline.vocabulary import VOCABULARY_FILE, Vocabulary

SEARCH_BATCH = {"cpu": 64, "cuda": 256}


def examples(job: Job, model: str, split: str, *, last_turns: bool = False) -> Examples:
    settings = job.config.models[model]
    tokens = TokenizedSplit.load(job.tokens(split).folder / TOKENS_FILE)
    features = [job.inventory.locate(name, tokens.video_ids) for name in settings.features]
    found = Examples(tokens, settings, features, last_turns=last_turns)
    if not found:
        raise InputError(f"{job.splits[split]} has no answer to learn from: all are undisclosed")
    return found


def untrained_notice(job: Job, model: str) -> dict[str, Any]:
    names = job.untrained_features(model)
    return {UNTRAINED_KEY: names} if names else {}


def train(job: Job, name: str, folder: Path) -> None:
    settings = job.config.models[name]
    train_examples, valid_examples = examples(job, name, "train"), examples(job, name, "valid")
    vocabulary = Vocabulary.load(job.vocabulary().folder / VOCABULARY_FILE)
    features = [job.inventory.stores[feature].feature for feature in settings.features]
    torch.manual_seed(settings.seed)
    model = MTN(settings, len(vocabulary), [feature.recipe.width for feature in features])
    trainer = Trainer(model, pick_device(job.config.device))
    epochs = trainer.fit(train_examples, valid_examples, f"train {name}")
    recipes = [{"width": feature.recipe.width, "recipe": feature.settings} for feature in features]
    save_checkpoint(folder / WEIGHTS_FILE, Checkpoint(model, vocabulary, recipes))
    log = {
        "settings": settings.model_dump(),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "best_epoch": min(epochs, key=lambda epoch: epoch.valid_loss).number,
        "epochs": [epoch._asdict() for epoch in epochs],
    }
    write_json(folder / TRAINING_FILE, log | untrained_notice(job, name))


def generate(job: Job, name: str, test: str, folder: Path) -> None:
    device = pick_device(job.config.device)
    model, vocabulary, _ = load_checkpoint(job.checkpoint(name).folder / WEIGHTS_FILE, device)
    questions = examples(job, name, split_of(test), last_turns=True)
    answers = [""] * len(questions)
    with Bar(f"generate {name}/{test}", len(questions), "answers") as bar:
        for indices in questions.sorted_batches(SEARCH_BATCH[device.type]):
            found = beam_search(model, questions.batch(indices, device).context, job.config.decode)
            for index, tokens in zip(indices, found, strict=True):
                answers[index] = vocabulary.decode(tokens)
            bar.advance(len(indices))
    dialogs = with_answers(job.dialogs(split_of(test)), answers)
    write_json(folder / ANSWERS_FILE, untrained_notice(job, name) | {"dialogs": dialogs})
