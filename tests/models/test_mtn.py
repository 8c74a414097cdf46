import pytest
import torch
from torch.testing import assert_close

from models.losses import dialog_losses, smoothed_cross_entropy
from models.settings import EOS, PAD, SOS, UNK
from tests.models.examples import VARIANTS, WORDS, collate, predict, random_examples, random_model

every_variant = pytest.mark.parametrize("changes", VARIANTS.values(), ids=VARIANTS)


@every_variant
def test_an_output_does_not_depend_on_its_batch_or_padding(changes):
    model = random_model(**changes)
    examples = random_examples(model, 6)
    together = predict(model, *collate(examples))
    assert_close(together.exp().sum(-1), torch.ones(together.shape[:2]))
    for row, example in zip(together, examples, strict=True):
        (alone,) = predict(model, *collate([example]))
        assert_close(row[: len(alone)], alone, atol=2e-5, rtol=0)


@every_variant
def test_an_output_does_not_depend_on_later_tokens(changes):
    model = random_model(**changes)
    context, _ = collate(random_examples(model, 3))
    first, second = torch.randint(EOS + 1, WORDS, (2, 3, 8))
    second[:, :4] = first[:, :4]
    one, other = predict(model, context, first), predict(model, context, second)
    assert torch.equal(one[:, :4], other[:, :4])
    assert not torch.allclose(one[:, 4:], other[:, 4:])


@every_variant
def test_every_weight_is_trained(changes):
    model = random_model(**changes)
    dialog_losses(model, *collate(random_examples(model, 4))).mean.backward()
    for name, weight in model.named_parameters():
        assert weight.grad is not None, name
        assert weight.grad.isfinite().all(), name


@pytest.mark.parametrize("source", ["history", "summary", "query", 0, 1])
def test_every_source_reaches_the_answer(source):
    model = random_model(pointers=[])
    context, answers = collate(random_examples(model, 3))
    before = predict(model, context, answers)
    if isinstance(source, str):
        context.texts[source][:, 0] = WORDS - 1
    else:
        context.features[source].values[:, 0] += 1
    assert (predict(model, context, answers) - before).abs().amax((1, 2)).min() > 1e-3


def test_a_pointer_puts_its_mass_on_the_words_of_its_source():
    model = random_model(pointers=["summary", "query"])
    model.generator.gate.bias.data = torch.tensor([-99.0, 99.0, -99.0])
    context, answers = collate(random_examples(model, 1))
    context.texts["query"] = torch.tensor([[SOS, 7, UNK, 9, 7, EOS, PAD]])
    probabilities = predict(model, context, answers).exp()
    assert_close(probabilities[..., [SOS, EOS, 7, 9]].sum(-1), torch.ones(answers.shape))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_equals_cross_entropy_with_the_dense_target(smoothing):
    torch.manual_seed(0)
    log_probs, targets = torch.randn(3, 5, WORDS).log_softmax(-1), torch.randint(5, (3, 5))
    dense = torch.full_like(log_probs, smoothing / (WORDS - 2))
    dense.scatter_(-1, targets[..., None], 1 - smoothing)
    dense[..., PAD] = dense[targets == PAD] = 0
    assert (targets == PAD).any()
    assert_close(smoothed_cross_entropy(log_probs, targets, smoothing), -(dense * log_probs).sum())


def test_the_auto_encoder_losses_are_added_by_their_weight():
    def losses(weight):
        model = random_model(autoencoder_weight=weight)
        return dialog_losses(model, *collate(random_examples(model, 4)))

    none, one, three = map(losses, (0.0, 1.0, 3.0))
    assert one.mean > none.mean
    assert_close(three.mean - none.mean, 3 * (one.mean - none.mean))
