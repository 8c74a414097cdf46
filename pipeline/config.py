"""The TOML config: its tables, and errors that name the key at fault."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, ValidationInfo

from extractors.recipes import READY_MADE, RECIPES, Precision, Recipe
from extractors.weights.published import UNTRAINED
from models.settings import PRESETS, ModelSettings, SearchSettings, Settings
from pipeline.errors import InputError, suggestion
from pipeline.files import check_size
from pipeline.names import Protocol

MAX_CONFIG_BYTES = 2**20
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # names become file names and parts of keys

Table = dict[str, Any]
Section = TypeVar("Section", bound=BaseModel)


def located(text: str, folder: Path) -> Path:
    return folder / Path(text).expanduser()


def _path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("should be a path in quotes")
    return located(value, Path(str(info.context)))


ConfigPath = Annotated[Path, BeforeValidator(_path)]
ConfigPaths = Annotated[
    list[ConfigPath], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class General(Settings):
    workdir: ConfigPath = Field("work", validate_default=True)
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"


class Data(Settings):
    videos: ConfigPaths = Field([])
    train: ConfigPath | None = None
    valid: ConfigPath | None = None
    min_word_count: Annotated[int, Field(ge=1)] = 6
    skip_missing_videos: bool = False


class TestSet(Settings):
    dialogs: ConfigPath
    references: ConfigPath | None = None
    protocol: Protocol | None = None


class Extract(Settings):
    features: list[str] = Field([])
    precision: Precision = "auto"


class Imported(Settings):
    folders: ConfigPaths = Field(alias="from", min_length=1)


@dataclass(frozen=True)
class Config:
    source: Path | None  # None: made from the command line alone
    workdir: Path
    device: str
    data: Data
    tests: dict[str, TestSet]
    precision: Precision
    recipes: dict[str, Recipe]  # the features to extract
    imports: dict[str, list[Path]]  # the features to take from folders of .npy files
    models: dict[str, ModelSettings]
    decode: SearchSettings


def load_config(path: Path | None, overrides: Sequence[str] = ()) -> Config:
    """Each override is KEY=VALUE, and acts as if it stood in the file."""
    table = read_toml(path) if path else {}
    for override in overrides:
        apply_override(table, override)
    try:
        return Reader(path).config(table)
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None


def read_toml(path: Path) -> Table:
    try:
        check_size(path, MAX_CONFIG_BYTES)
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply") from error


def apply_override(table: Table, override: str) -> None:
    key, equals, text = override.partition("=")
    *parents, last = key.strip().split(".")
    if not equals or not all([*parents, last]):
        raise InputError(f'--set takes KEY=VALUE, such as decode.beam=3, not "{override}"')
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"--set {key}: {parent} is not a table")
    try:
        table[last] = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        table[last] = text.strip()  # a shell has taken the quotes off


class Reader:
    def __init__(self, source: Path | None) -> None:
        self.source = source
        self.folder = source.absolute().parent if source else Path.cwd()

    def config(self, table: Table) -> Config:
        tables = "data", "extract", "features", "models", "decode"
        general = self.section(General, table, "", besides=tables)
        data = self.section(Data, table.get("data", {}), "data", besides=["test"])
        extract = self.section(Extract, table.get("extract", {}), "extract")
        tests = {
            name: self.section(TestSet, entry, f"data.test.{name}")
            for name, entry in named(table.get("data", {}).get("test", {}), "data.test").items()
        }
        entries: dict[str, Table] = {name: {} for name in (*RECIPES, *READY_MADE)} | named(
            table.get("features", {}), "features"
        )
        features = {name: self.feature(name, entry) for name, entry in entries.items()}
        models = {
            name: self.model(name, entry)
            for name, entry in named(table.get("models", {}), "models").items()
        }
        wanted = {"extract.features": extract.features}
        wanted |= {f"models.{name}.features": model.features for name, model in models.items()}
        needed = {
            name: choose(features, name, key) for key, names in wanted.items() for name in names
        }
        if not needed and not models:
            raise InputError("there is nothing to do. Set extract.features, or add [models.NAME].")
        recipes = {name: each for name, each in needed.items() if isinstance(each, Recipe)}
        if recipes and not data.videos:
            raise InputError(f"data.videos is needed, to extract {', '.join(recipes)}")
        if models and not (data.train and data.valid):
            raise InputError("data.train and data.valid are both needed to train a model")
        decode = self.section(SearchSettings, table.get("decode", {}), "decode")
        return Config(
            source=self.source,
            workdir=general.workdir,
            device=general.device,
            data=data,
            tests=tests,
            precision=extract.precision,
            recipes=recipes,
            imports={n: each.folders for n, each in needed.items() if isinstance(each, Imported)},
            models=models,
            decode=decode,
        )

    def feature(self, name: str, table: Table) -> Recipe | Imported:
        where = f"features.{name}"
        if "from" in table:
            return self.section(Imported, table, where)
        table = READY_MADE.get(name, {}) | table
        if name not in RECIPES and "extractor" not in table:
            raise InputError(
                f'{where} needs "extractor" or "from". {suggestion(name, [*RECIPES, *READY_MADE])}'
            )
        kind = choose(RECIPES, table.get("extractor", name), f"{where}.extractor")
        recipe = self.section(kind, table, where, besides=["extractor"])
        files = {key: getattr(recipe, key) for key in recipe.weight_files()}
        paths = {key: file for key, file in files.items() if file not in (None, UNTRAINED)}
        return recipe.model_copy(update={k: str(located(p, self.folder)) for k, p in paths.items()})

    def model(self, name: str, table: Table) -> ModelSettings:
        preset = choose(PRESETS, table.get("preset", "mtn-pointer"), f"models.{name}.preset")
        return self.section(ModelSettings, preset | table, f"models.{name}", besides=["preset"])

    def section(
        self, kind: type[Section], table: object, where: str, besides: Sequence[str] = ()
    ) -> Section:
        """Validates a table, leaving the keys in `besides` to the caller."""
        if not isinstance(table, dict):
            raise InputError(f"{where} should be a table, [{where}]")
        known = [*(field.alias or key for key, field in kind.model_fields.items()), *besides]
        for key in table:
            if key not in known:
                raise InputError(f"unknown key {dotted(where, key)}. {suggestion(key, known)}")
        try:
            own = {key: value for key, value in table.items() if key not in besides}
            return kind.model_validate(own, context=self.folder)
        except ValidationError as error:
            raise InputError(describe(error, where)) from None


def dotted(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")


def describe(error: ValidationError, where: str) -> str:
    first, *others = error.errors()
    field = first["loc"][:1]
    if first["type"] == "missing":
        return f"{dotted(where, *field)} is missing"
    alternatives = [first, *(other for other in others if other["loc"][:1] == field)]
    messages = (re.sub("^(Input |Value error, )", "", each["msg"]) for each in alternatives)
    given = f" (it is {first['input']!r:.80})" if field else ""
    return f"{dotted(where, *field)}: {' or '.join(dict.fromkeys(messages))}{given}"


def named(tables: object, where: str) -> dict[str, Table]:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise InputError(f"{where} should hold named tables, such as [{where}.NAME]")
    for name in tables:
        if not NAME.fullmatch(name):
            raise InputError(f'{where}: the name "{name}" may hold only letters, digits, _ and -')
    return tables


Choice = TypeVar("Choice")


def choose(choices: Mapping[str, Choice], name: object, where: str) -> Choice:
    if not isinstance(name, str) or name not in choices:
        raise InputError(f'{where}: "{name}" is unknown. {suggestion(str(name), choices)}')
    return choices[name]
