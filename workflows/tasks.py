"""The task graph. `Scan`, `Features`, `Tokens`, `Train`, `Generate`, `Score` and `Report` each
bring the work folder up to date as far as that stage, and need only `--config`."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import luigi

from pipeline import text_stages
from pipeline.artifacts import Artifact
from pipeline.extraction import FeatureStage
from pipeline.job import split_of
from pipeline.names import Stage
from pipeline.npy_files import import_rows
from pipeline.report import write_report
from workflows.base import ArtifactTask, Current, JobTask, StageTask, Step

# Luigi's own command would exit with 0 after a failure.
for outcome in ("task_failed", "missing_data", "scheduling_error", "not_run", "already_running"):
    if not luigi.configuration.get_config().has_option("retcode", outcome):
        luigi.configuration.get_config().set("retcode", outcome, "1")


class ListVideos(JobTask):
    def output(self) -> Current:
        return Current(lambda: self.job.inventory.scan_reason() is None)

    def run(self) -> None:
        self.job.inventory.write_list()

    def steps(self) -> Iterator[Step]:
        if reason := "forced" if self.force == "scan" else self.job.inventory.scan_reason():
            yield Step("scan", "videos", reason)


class ExtractBucket(JobTask):
    bucket = luigi.IntParameter()
    _stage: ClassVar[FeatureStage | None] = None  # this process's networks and decoders

    def requires(self) -> luigi.Task:
        return self.clone(ListVideos)

    def output(self) -> Current:
        inventory = self.job.inventory
        return Current(lambda: not inventory.to_extract(inventory.buckets[self.bucket]))

    def run(self) -> None:
        ExtractBucket._stage = stage = self._stage or FeatureStage(self.job.inventory)
        stage.extract(self.job.inventory.buckets[self.bucket])

    @staticmethod
    def release() -> None:
        stage, ExtractBucket._stage = ExtractBucket._stage, None
        if stage:
            stage.close()


class ImportFeature(JobTask):
    feature = luigi.Parameter()

    def output(self) -> Current:
        return Current(lambda: not self.job.inventory.to_import(self.feature))

    def run(self) -> None:
        import_rows(self.job.inventory, self.feature)


class IndexFeatures(JobTask):
    priority = 1  # finishing this frees the device before training starts

    def requires(self) -> list[luigi.Task]:
        buckets = (self.clone(ExtractBucket, bucket=b) for b in self.job.inventory.buckets)
        imports = (self.clone(ImportFeature, feature=name) for name in self.job.config.imports)
        return [self.clone(Scan), *buckets, *imports]

    def output(self) -> Current:
        return Current(self.job.inventory.is_done)

    def run(self) -> None:
        ExtractBucket.release()
        self.job.inventory.show()

    def steps(self) -> Iterator[Step]:
        for name in self.job.inventory.stores:
            if reason := self.job.inventory.feature_reason(name):
                yield Step("features", name, reason)


class CountWords(ArtifactTask):
    stage = "tokens"

    def artifact(self) -> Artifact:
        return self.job.vocabulary()

    def build(self, folder: Path) -> None:
        text_stages.count_words(self.job, folder)


class TokenizeSplit(ArtifactTask):
    stage = "tokens"
    split = luigi.Parameter()
    priority = 2  # it is quick, and can fail on bad dialogs

    def requires(self) -> luigi.Task:
        return self.clone(CountWords)

    def artifact(self) -> Artifact:
        return self.job.tokens(self.split)

    def build(self, folder: Path) -> None:
        text_stages.tokenize(self.job, self.split, folder)


class ModelTask(ArtifactTask):
    model = luigi.Parameter()

    def complete(self) -> bool:
        # Which videos are skipped is known only once each has had its try.
        unsettled = self.job.config.data.skip_missing_videos and not all(
            task.complete() for task in self.deps()
        )
        return not unsettled and super().complete()

    def inputs_of(self, *splits: str) -> list[luigi.Task]:
        config = self.job.config
        sees = any(config.models[member].features for member in config.members(self.model))
        features = [self.clone(IndexFeatures)] if sees else []
        return [*features, *(self.clone(TokenizeSplit, split=split) for split in splits)]


class TrainModel(ModelTask):
    stage = "train"

    def requires(self) -> list[luigi.Task]:
        return self.inputs_of("train", "valid")

    def artifact(self) -> Artifact:
        return self.job.checkpoint(self.model)

    def build(self, folder: Path) -> None:
        from pipeline.model_stages import train  # imports torch

        train(self.job, self.model, folder)


class AnswerTestSet(ModelTask):
    stage = "generate"
    test = luigi.Parameter()

    def requires(self) -> list[luigi.Task]:
        members = self.job.config.members(self.model)
        return [
            *(self.clone(TrainModel, model=each) for each in members),
            *self.inputs_of(split_of(self.test)),
        ]

    def artifact(self) -> Artifact:
        return self.job.answers(self.model, self.test)

    def build(self, folder: Path) -> None:
        from pipeline.model_stages import generate  # imports torch

        generate(self.job, self.model, self.test, folder)


class ScoreAnswers(ModelTask):
    stage = "score"
    test = luigi.Parameter()

    def requires(self) -> list[luigi.Task]:
        runs = self.job.config.repeats.get(self.model, [])
        return [self.clone(ScoreAnswers, model=run) for run in runs] or [self.clone(AnswerTestSet)]

    def artifact(self) -> Artifact:
        return self.job.scores(self.model, self.test)

    def build(self, folder: Path) -> None:
        text_stages.score(self.job, self.model, self.test, folder)


class Scan(StageTask):
    def requires(self) -> list[luigi.Task]:
        return [self.clone(ListVideos)] if self.job.config.recipes else []


class Features(StageTask):
    def requires(self) -> list[luigi.Task]:
        config = self.job.config
        return (
            [self.clone(Scan), self.clone(IndexFeatures)]
            if config.recipes or config.imports
            else []
        )


class Tokens(StageTask):
    def requires(self) -> list[luigi.Task]:
        splits = [self.clone(TokenizeSplit, split=split) for split in self.job.splits]
        return [self.clone(CountWords), *splits] if self.job.config.models else []


class Train(StageTask):
    def requires(self) -> list[luigi.Task]:
        models = (self.clone(TrainModel, model=model) for model in self.job.config.models)
        return [self.clone(Features), self.clone(Tokens), *models]


class Generate(StageTask):
    def requires(self) -> list[luigi.Task]:
        answers = (self.clone(AnswerTestSet, model=m, test=t) for m, t in self.job.answered)
        return [self.clone(Train), *answers]


class Score(StageTask):
    def requires(self) -> list[luigi.Task]:
        scores = (self.clone(ScoreAnswers, model=m, test=t) for m, t in self.job.scored)
        return [self.clone(Generate), *scores]


class Report(ArtifactTask):
    stage = "report"

    def requires(self) -> luigi.Task:
        return self.clone(Score)

    def complete(self) -> bool:
        return self.requires().complete() and super().complete()

    def artifact(self) -> Artifact:
        return self.job.report()

    def build(self, folder: Path) -> None:
        write_report(self.job, folder)


STAGE_TASKS: dict[Stage, type[JobTask]] = {
    "scan": Scan,
    "features": Features,
    "tokens": Tokens,
    "train": Train,
    "generate": Generate,
    "score": Score,
    "report": Report,
}
