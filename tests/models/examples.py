"""Small random models and inputs."""

import torch
from torch.nn.utils.rnn import pad_sequence

from models.inputs import Context, Stream
from models.mtn import MTN
from models.settings import EOS, PAD, SOS, UNK, ModelSettings

WORDS = 23
FEATURE_WIDTHS = {"video": 6, "audio": 3}
VARIANTS = {
    "paper": {},
    "three pointers": {"pointers": ["history", "summary", "query"]},
    "no pointer": {"pointers": []},
    "text only": {"features": []},
    "no video text": {"video_text": "none", "pointers": ["query"]},
}


def random_model(seed=0, **changes):
    torch.manual_seed(seed)
    sizes = {"width": 16, "heads": 4, "layers": 2, "features": list(FEATURE_WIDTHS)}
    settings = ModelSettings(**sizes | changes)
    return MTN(settings, WORDS, [FEATURE_WIDTHS[name] for name in settings.features]).eval()


def sentence(longest=9):
    words = torch.randint(EOS + 1, WORDS, [int(torch.randint(longest, []))])
    words[torch.rand(len(words)) < 0.2] = UNK
    return torch.cat([torch.tensor([SOS]), words, torch.tensor([EOS])])


def random_examples(model, count):
    """The first has no history."""
    return [
        {
            "history": sentence(30) if i else torch.tensor([SOS]),
            "summary": sentence(),
            "query": sentence(),
            "answer": sentence(),
            "rows": [
                torch.randn(1 + i * 3 % 7, FEATURE_WIDTHS[f]) for f in model.settings.features
            ],
        }
        for i in range(count)
    ]


def collate(examples, device="cpu"):
    def pad(items, fill):
        return pad_sequence(items, batch_first=True, padding_value=fill).to(device)

    texts = {n: pad([each[n] for each in examples], PAD) for n in ("history", "summary", "query")}
    streams = [
        Stream(pad(list(rows), 1e3), pad([torch.ones(len(each)) for each in rows], 0).bool())
        for rows in zip(*(each["rows"] for each in examples), strict=True)
    ]
    return Context(texts, streams), pad([each["answer"] for each in examples], PAD)


def predict(model, context, tokens):
    return model.decode(tokens, model.encode(context))
