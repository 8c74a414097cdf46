"""The settings of a dialog model, its training and its search. Planning reads them: no torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

SPECIAL_WORDS = "<unk>", "<blank>", "<sos>", "<eos>"
UNK, PAD, SOS, EOS = range(len(SPECIAL_WORDS))

TextSource = Literal["history", "summary", "query"]
Architecture = Literal["mtn", "mstn"]
Weight = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class ModelSettings(Settings):
    """The defaults are those of Le and Chen 2020."""

    architecture: Architecture = "mtn"
    features: list[str] = ["resnext101"]
    video_text: Literal["summary", "caption", "both", "none"] = "summary"
    history_turns: Annotated[int, Field(ge=0, le=10**9)] | Literal["all"] = "all"
    pointers: list[TextSource] = ["summary", "query"]
    """The texts that words can be copied from. "summary" is whatever `video_text` chose."""
    generator: Literal["embedding", "linear"] = "embedding"
    norm: Literal["pre", "post"] = "pre"

    width: Annotated[int, Field(ge=1, le=2**14)] = 512
    layers: Annotated[int, Field(ge=1, le=100)] = 6
    heads: Count = 16
    feed_forward_ratio: Count = 4
    dropout: Share = 0.5
    attention_dropout: Share = 0.1

    epochs: Count = 50
    patience: Count = 10
    """Training stops after this many epochs without a lower validation loss."""
    batch_size: Count = 32
    warmup_steps: Count = 13_000
    learning_rate_factor: Annotated[float, Field(gt=0)] = 1.0
    label_smoothing: Share = 0.1
    autoencoder_weight: Weight | list[Weight] = 1.0
    precision: Literal["auto", "fp32"] = "auto"
    seed: Seed = 0

    @property
    def autoencoder_weights(self) -> list[float]:
        weight = self.autoencoder_weight
        return weight if isinstance(weight, list) else [weight] * len(self.features)

    @property
    def text_sources(self) -> list[TextSource]:
        """In the order that the decoder attends to them."""
        return (
            ["history", "query"] if self.video_text == "none" else ["history", "summary", "query"]
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(
                f"width {self.width} must be even and a multiple of {self.heads} heads"
            )
        if not set(self.pointers) <= set(self.text_sources):
            raise ValueError('with video_text = "none", "summary" cannot be among the pointers')
        if len(self.autoencoder_weights) != len(self.features):
            raise ValueError("autoencoder_weight should be one number, or one for each feature")
        for key, names in (("features", self.features), ("pointers", self.pointers)):
            if len(set(names)) < len(names):
                raise ValueError(f"{key} names one entry twice")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "mtn-pointer": {},
    "mtn-pointer-small": {
        "width": 128,
        "layers": 2,
        "heads": 4,
        "dropout": 0.2,
        "history_turns": 2,
        "epochs": 12,
        "warmup_steps": 1000,
        "learning_rate_factor": 0.5,
    },
    "mstn": {
        "architecture": "mstn",
        "features": ["i3d_flow", "vggish"],
        "video_text": "both",
        "pointers": [],
        "layers": 1,
        "heads": 8,
        "feed_forward_ratio": 1,
        "dropout": 0.2,
        "epochs": 20,
        "warmup_steps": 9660,
    },
}


class SearchSettings(Settings):
    beam: Annotated[int, Field(ge=1, le=100)] = 5
    max_words: Annotated[int, Field(ge=1, le=200)] = 29
    length_reward: Annotated[float, Field(ge=-100, le=100)] = 1.0
    """Added to an answer's log-probability for each token: the papers' "length penalty"."""
