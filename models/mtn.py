"""The Multimodal Transformer Network with pointers (Le and Chen 2020)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from models.inputs import Context, Stream
from models.layers import (
    Cache,
    CausalSelfAttention,
    CrossAttention,
    FeatureEmbedding,
    FeedForward,
    Memory,
    SelfAttention,
    WordEmbedding,
)
from models.pointer import Copyable, PointerGenerator
from models.settings import PAD, ModelSettings


class Encoded(NamedTuple):
    """All that does not depend on the answer, and so is computed once per example."""

    memories: list[list[Memory]]  # by decoder layer, then by source
    copyable: list[Copyable]
    query_states: list[Tensor]  # per feature [B, S, D], from which the query is regenerated


class QueryLayer(nn.Module):
    """One round of query-guided attention: que2que, then que2vis or que2aud."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.to_self = SelfAttention(settings)
        self.to_video = CrossAttention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, query: Stream, video: Stream) -> Stream:
        x = self.to_self(*query)
        x = self.to_video(x, self.to_video.remember(*video))
        return Stream(self.feed_forward(x), query.mask)


class QueryAutoEncoder(nn.Module):
    def __init__(self, settings: ModelSettings, feature_width: int) -> None:
        super().__init__()
        self.embed_video = FeatureEmbedding(settings, feature_width)
        self.input_norm = nn.LayerNorm(settings.width)
        self.layers = nn.ModuleList(QueryLayer(settings) for _ in range(settings.layers))
        self.output_norm = nn.LayerNorm(settings.width)

    def forward(self, query: Stream, rows: Stream) -> list[Stream]:
        """The query after each round, normalised for the decoder layer of the same depth."""
        video = self.embed_video(rows)
        query = Stream(self.input_norm(query.values), query.mask)
        rounds = []
        for layer in self.layers:
            query = layer(query, video)
            rounds.append(Stream(self.output_norm(query.values), query.mask))
        return rounds


class DecoderLayer(nn.Module):
    """res2res, then res2his, res2cap, res2que, and one attention per feature."""

    def __init__(self, settings: ModelSettings, sources: int) -> None:
        super().__init__()
        self.to_self = CausalSelfAttention(settings)
        self.to_sources = nn.ModuleList(CrossAttention(settings) for _ in range(sources))
        self.feed_forward = FeedForward(settings)

    def forward(self, x: Tensor, memories: list[Memory], cache: Cache | None) -> Tensor:
        x = self.to_self(x, cache)
        for attention, memory in zip(self.to_sources, memories, strict=True):
            x = attention(x, memory)
        return self.feed_forward(x)


class MTN(nn.Module):
    def __init__(self, settings: ModelSettings, words: int, feature_widths: Sequence[int]) -> None:
        super().__init__()
        self.settings = settings
        width, texts = settings.width, settings.text_sources
        self.embed = WordEmbedding(settings, words)
        self.text_norms = nn.ModuleDict({name: nn.LayerNorm(width) for name in texts})
        self.autoencoders = nn.ModuleList(QueryAutoEncoder(settings, w) for w in feature_widths)
        self.layers = nn.ModuleList(
            DecoderLayer(settings, len(texts) + len(feature_widths)) for _ in range(settings.layers)
        )
        self.output_norm = nn.LayerNorm(width)
        self.generator = PointerGenerator(width, len(settings.pointers))
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    def encode(self, context: Context) -> Encoded:
        tokens = context.texts
        embedded = {
            name: Stream(self.embed(tokens[name]), tokens[name] != PAD)
            for name in self.settings.text_sources
        }
        texts = {
            name: Stream(self.text_norms[name](x), mask) for name, (x, mask) in embedded.items()
        }
        guided = [
            autoencoder(embedded["query"], rows)
            for autoencoder, rows in zip(self.autoencoders, context.features, strict=True)
        ]
        memories = [
            remember(layer.to_sources, [*texts.values(), *(rounds[depth] for rounds in guided)])
            for depth, layer in enumerate(self.layers)
        ]
        copied = [(tokens[name], texts[name].values) for name in self.settings.pointers]
        copyable = remember(self.generator.pointers, copied)
        return Encoded(memories, copyable, [rounds[-1].values for rounds in guided])

    def decode(self, tokens: Tensor, encoded: Encoded, caches: list[Cache] | None = None) -> Tensor:
        """[B * K, T] -> log-probabilities of each next token, [B * K, T, V]"""
        x = embedded = self.embed(tokens, start=caches[0].length if caches else 0)
        for depth, layer in enumerate(self.layers):
            x = layer(x, encoded.memories[depth], caches[depth] if caches else None)
        by_example = len(encoded.memories[0][0].keys), -1, self.settings.width  # [B, K * T, D]
        decoded, embedded = self.output_norm(x).reshape(by_example), embedded.reshape(by_example)
        log_probs = self.generator(self.embed.logits(decoded), decoded, embedded, encoded.copyable)
        return log_probs.reshape(*tokens.shape, -1)

    def regenerate_query(self, encoded: Encoded) -> list[Tensor]:
        """Eqs. 9 and 10: per feature, log-probabilities of the query's own tokens, [B, S, V]"""
        return [self.embed.logits(states).log_softmax(-1) for states in encoded.query_states]

    def new_caches(self) -> list[Cache]:
        return [Cache() for _ in self.layers]


def remember(readers: Any, sources: Sequence[tuple[Tensor, Tensor]]) -> list[Any]:
    return [reader.remember(*source) for reader, source in zip(readers, sources, strict=True)]
