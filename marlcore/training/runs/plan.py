"""The one place in which what was asked for becomes what runs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marlcore.compiled.registry import is_built_in
from marlcore.engine.seeding import spawn_seeds
from marlcore.machine import permitted_cpus
from marlcore.training.algorithms import Algorithm
from marlcore.training.code import CodeSetting, imported, is_findable, name_of, spelling
from marlcore.training.runs import checkpoint
from marlcore.training.runs.checkpoint import Checkpoint
from marlcore.training.runs.encoding import as_plain, comparable, first_unreadable
from marlcore.training.runs.migration import is_of_format_1
from marlcore.training.runs.settings import (
    RESUMABLE,
    Settings,
    algorithm_class,
    checked,
    declared_by,
    users_defaults,
)
from marlcore.training.runs.settings_files import TABLES, TUNED, Layer, read_layers, tuned_layers
from marlcore.training.runs.task import Task
from marlcore.training.runs.trust import Consent
from marlcore.validation import located, require_count, unknown_name

PYTHON_ENVS, GAME_ENVS = 16, 256  # in a run, unless something says otherwise
ENVS_FOR_A_PROCESS = 32  # with fewer, its calls cost more than its share of the work
#: A method's label leaves these out: they set a run's length and size, and what it reports.
_NOT_OF_A_METHOD = (
    *RESUMABLE, "algorithm", "name", "num_envs", "horizon", "batch", "eval_every", "eval_episodes",
)  # fmt: skip
_OF_THE_WEIGHTS = ("network", "hidden", "layer_norm", "share")
#: Each form of PPO, with the value of `critic` that is another name for it.
_FORMS = {"mappo": "central", "ippo": "independent"}


@dataclass(frozen=True)
class Plan:
    """All that decides a run.

    Attributes:
        labels: The `suite`, `task` and `method` under which results list it.
        tuned: The settings that it would have had if nothing had been asked for.
    """

    task: Task
    settings: Settings
    seed: int
    labels: dict[str, str]
    tuned: dict[str, Any]

    @property
    def seeds(self) -> dict[str, int]:
        return seeds_of(self.seed)

    def recipe(self) -> dict[str, Any]:
        """The entries of a checkpoint's header that say what was run."""
        env = {"env": self.task.name, "env_settings": as_plain(self.task.settings)}
        return env | {
            "seed": self.seed,
            "settings": self.settings.recorded(),
            "labels": self.labels,
        }


def seeds_of(seed: int) -> dict[str, int]:
    """The seeds that follow from a run's, for each of its uses of chance."""
    return dict(zip(("env", "trial", "final", "learner"), spawn_seeds(seed, 4), strict=True))


def asked_for(
    env_settings: Mapping[str, Any] | None,
    seed: Any,
    config: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
) -> list[Layer]:
    """The user's layers, of which later ones win."""
    if not isinstance(env_settings, Mapping | None):
        raise TypeError(f"env_settings must be a dict, not {env_settings!r:.80}")
    given = dict(settings) | ({} if seed is None else {"seed": seed})
    keywords = Layer("", given, dict(env_settings or {}))
    return [*([] if config is None else read_layers(config)), keywords]


def new_plan(task: Task, asked: Sequence[Layer], trust: bool = False) -> Plan:
    """Settle a new run of a task that has no settings yet.

    Later sources win: the defaults, a game's tuned file, the defaults of the user's own
    algorithm, the run that `init` names, and then each layer that was asked for.
    """
    tuned = tuned_layers(task.game[0]) if task.game else []
    _require_matchable(task, asked)
    task, tuned, asked = _settle_env(task, tuned, asked)
    algorithm, named = chosen_algorithm([*tuned, *asked])
    _require_known(asked, algorithm)
    usual = _merged(tuned, algorithm, named) | users_defaults(algorithm)
    given = _merged(asked, algorithm, named)
    seed = require_count("seed", given.pop("seed", 0), low=0, high=2**64 - 1)
    if "fade" in usual:  # a weight that the user has set is not to be faded from another
        chosen = _chosen_by_the_user(task, asked)
        usual["fade"] = {key: start for key, start in usual["fade"].items() if key not in chosen}
    if task.is_single and len(task.env.groups) == 1:
        usual.pop("self_play", None)  # a wrapper has taken the other side over
    usual = _for_opposed_sides(usual, given, algorithm, named)
    inherited = _of_the_first_weights(given, trust)
    settings = _settings(usual | inherited | given | {"algorithm": named}, algorithm)
    _require_coherent_seats(settings)
    baseline = vars(_settings(usual | {"algorithm": settings.algorithm}, algorithm, strictly=False))
    task = _sized(task, settings)
    tuned_env = {key: value for layer in tuned for key, value in layer.env.items()}
    labels = task.labels(tuned_env) | {"method": settings.name or _label(settings, baseline)}
    return Plan(task, settings, seed, labels, baseline)


def resumed_plan(saved: Checkpoint, task: Task, asked: Sequence[Layer], consent: Consent) -> Plan:
    """The saved run's plan, if all that was asked for agrees with it."""
    header = saved.header
    _require_matchable(task, asked)
    _require_same_env(header, task)
    stored = Layer("the checkpoint", {}, header["env_settings"])
    given_env = {key for layer in asked for key in layer.env}
    consent.require_env(header["env"], [key for key in stored.env if key not in given_env], True)
    task, _, (_, *asked) = _settle_env(task, [], [stored, *asked])
    _require_same_settings(header, task)

    before = dict(header["settings"])
    if not any("algorithm" in layer.settings for layer in asked):
        consent.require("algorithm", before["algorithm"])
    algorithm, named = chosen_algorithm([Layer("", before), *asked])
    declared, given = declared_by(algorithm), _merged(asked, algorithm, named)
    for name, setting in declared.items():
        if isinstance(setting, CodeSetting) and name not in given:
            consent.require(name, before.get(name))
    if (seed := given.pop("seed", header["seed"])) != header["seed"]:
        raise ValueError(f"the run has seed = {header['seed']}, and cannot go on with {seed}")
    _require_same(before, "algorithm", named if isinstance(named, str) else name_of(named))
    _require_known(asked, algorithm)
    settings = _settings(before | given | {"algorithm": named}, algorithm)
    task = _sized(task, settings)
    for name, value in settings.recorded().items():
        was_open = name not in before or (name == "num_envs" and before[name] is None)
        if name not in RESUMABLE and not was_open:
            _require_same(before, name, value, isinstance(declared[name], CodeSetting))
    labels = header["labels"]
    if is_of_format_1(header):
        labels = task.labels({}) | {"method": _label(settings, vars(settings))}
    return Plan(task, settings, header["seed"], labels, header["tuned"])


def _settle_env(
    task: Task, tuned: Sequence[Layer], asked: Sequence[Layer]
) -> tuple[Task, list[Layer], list[Layer]]:
    """Return the task with its settings, and the layers that apply under those."""
    fixed = task.game[2] if task.game else {}
    if task.is_single and (given := [key for layer in asked for key in layer.env]):
        raise ValueError(f"{task.address or task.env} exists already, and cannot be given {given}")
    applied = [[layer for layer in layers if not layer.when] for layers in (tuned, asked)]
    for _ in range(len(tuned) + len(asked) + 1):  # a variant's `env` may bring in another variant
        usual = {k: v for layer in applied[0] for k, v in layer.env.items() if k not in fixed}
        chosen = {key: value for layer in applied[1] for key, value in layer.env.items()}
        for key, value in chosen.items():
            if unreadable := first_unreadable(value):
                raise ValueError(unreadable.complaint(f"the env's setting {key}"))
        task = dataclasses.replace(task, settings={} if task.is_single else usual | chosen)
        has_variants = any(layer.when for layer in (*tuned, *asked))
        values = comparable(task.in_force()) if has_variants else {}
        before = applied
        applied = [
            [layer for layer in layers if _matches(layer.when, task, values)]
            for layers in (tuned, asked)
        ]
        if [[layer.env for layer in side if layer.env] for side in applied] == [
            [layer.env for layer in side if layer.env] for side in before
        ]:
            return task, *applied  # type: ignore[return-value]
    raise ValueError("the variants' tables `env` undo the settings that their `when` asks for")


def _matches(when: Mapping[str, Any], task: Task, values: Mapping[str, Any]) -> bool:
    when = task.respelt(when)
    return all(key in values and values[key] == comparable(value) for key, value in when.items())


def _require_matchable(task: Task, asked: Sequence[Layer]) -> None:
    """Refuse a variant that no settings of this env could bring in."""
    for layer in [layer for layer in asked if layer.when]:
        known = task.known_keys()
        for key in layer.when if known is not None else ():
            if key not in (known or {}):
                problem = unknown_name("setting of the env", key, known or {})
                raise ValueError(f"{layer.origin} can never match: it names an {problem}")
        given = {
            key: value for other in asked if not other.when for key, value in other.env.items()
        }
        errors = []
        for settings in (layer.when, given | layer.when) if task.is_compiled else ():
            try:
                dataclasses.replace(task, settings=settings).in_force()
            except (ValueError, TypeError) as error:
                errors.append(error)
        if len(errors) == 2:
            raise ValueError(f"{layer.origin} can never match: {errors[0]}")


def chosen_algorithm(layers: Sequence[Layer]) -> tuple[type[Algorithm], Any]:
    """Its class, and the setting's value."""
    setting, named = declared_by(Algorithm)["algorithm"], "mappo"
    for layer in layers:
        with located(layer.origin):
            named = checked("algorithm", setting, layer.settings.get("algorithm", named))
        if named in _FORMS and layer.settings.get("critic") in _FORMS.values():
            (form,) = [form for form in _FORMS if _FORMS[form] == layer.settings["critic"]]
            if "algorithm" in layer.settings and form != named:
                raise ValueError(f"{named} has a critic that is {_FORMS[named]}; use {form}")
            named = form
    return algorithm_class(named), named


def _merged(layers: Sequence[Layer], algorithm: type[Algorithm], named: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        settings = layer.settings_for(algorithm)
        if named in _FORMS and "algorithm" in layer.settings:
            merged["critic"] = _FORMS[named]
        if all(isinstance(one.get("batch"), Mapping) for one in (merged, settings)):
            settings["batch"] = {**merged["batch"], **settings["batch"]}
        merged |= settings
    return merged


def _require_known(layers: Sequence[Layer], algorithm: type[Algorithm]) -> None:
    """Check each layer alone, so that an error can say where it is."""
    for layer in layers:
        with located(layer.origin):
            given = {k: v for k, v in layer.settings.items() if not first_unreadable(v)}
            Settings({key: value for key, value in given.items() if key != "seed"}, algorithm)
            for name, table in layer.tables.items():
                Settings(table, algorithm if issubclass(algorithm, TABLES[name]) else TABLES[name])


def _settings(
    values: dict[str, Any], algorithm: type[Algorithm], strictly: bool = True
) -> Settings:
    settings = Settings(values, algorithm)
    if settings.algorithm in _FORMS and strictly:
        (settings.algorithm,) = [form for form in _FORMS if _FORMS[form] == settings.critic]
    elif settings.algorithm in _FORMS:
        settings.critic = _FORMS[settings.algorithm]
    for name, setting in settings.declared.items() if strictly else ():
        if isinstance(setting, CodeSetting):
            settings.resolved(name)  # so that a wrong name is found before anything starts
    return settings


def _for_opposed_sides(
    usual: dict[str, Any], given: Mapping[str, Any], algorithm: type[Algorithm], named: Any
) -> dict[str, Any]:
    """The usual settings, if the user says that a game is opposed which its own file does not."""
    asked = {**usual, **given}
    is_opposed = asked.get("self_play") or asked.get("opponents") == "pool"
    if usual.get("self_play") or not is_opposed or asked.get("seats"):
        return usual
    opposed = _merged(read_layers(TUNED / "_opposed.toml"), algorithm, named)
    return usual | opposed | users_defaults(algorithm) | {"self_play": True}


def _require_coherent_seats(settings: Settings) -> None:
    if settings.opponents == "pool" and (settings.seats or not settings.self_play):
        raise ValueError("opponents = pool is self-play, so it needs self_play, and takes no seats")
    if settings.rotate_seats and not settings.seats:
        raise ValueError("rotate_seats needs seats")
    for name in ("pool_size", "pool_share", "pool_every") if settings.opponents != "pool" else ():
        if getattr(settings, name) != settings.declared[name].default:
            raise ValueError(f"{name} does nothing without opponents = pool")


def _chosen_by_the_user(task: Task, asked: Sequence[Layer]) -> set[str]:
    chosen = {key for layer in asked for key in layer.env}
    if task.is_single and task.game:
        _, declared, values = task.game
        chosen |= {k for k in declared if values.get(k, declared[k].default) != declared[k].default}
    return chosen


def _of_the_first_weights(given: Mapping[str, Any], trust: bool) -> dict[str, Any]:
    """The settings that shape the networks of the run that `init` names."""
    if given.get("init") is None:
        return {}
    header = checkpoint.read_policy(given["init"], state=False).header
    inherited = {name: header["settings"][name] for name in _OF_THE_WEIGHTS if name not in given}
    Consent(header, given["init"], trust).require("network", inherited.get("network"))
    return inherited


def _sized(task: Task, settings: Settings) -> Task:
    """Settle `num_envs` and `processes`, and return the task with the options of its batch."""
    if task.is_single:
        if settings.batch:
            raise ValueError(f"the batch exists already, and cannot be given {settings.batch}")
        if (settings.processes or 1) > 1:
            raise ValueError(
                "a ready batch or a server cannot be shared out among processes; name the env, "
                "and give your wrappers as wrap="
            )
        settings.num_envs, settings.processes = task.env.num_envs, 1
    settings.num_envs = settings.num_envs or (GAME_ENVS if task.is_compiled else PYTHON_ENVS)
    if settings.processes is None:
        # Python envs keep the cores busy with their workers, and an accelerator needs none.
        most = settings.num_envs // ENVS_FOR_A_PROCESS if task.is_compiled else 1
        settings.processes = max(min(most, permitted_cpus()), 1) if settings.device == "cpu" else 1
    if settings.processes > settings.num_envs:
        raise ValueError(f"{settings.processes} processes cannot share {settings.num_envs} envs")
    return dataclasses.replace(task, options=dict(settings.batch))


def _label(settings: Settings, baseline: Mapping[str, Any]) -> str:
    """The algorithm's name, and each setting that makes this another method."""
    words = [
        f"{name}={_short(value) if isinstance(settings.declared[name], CodeSetting) else value}"
        for name, value in settings.recorded().items()
        if name not in _NOT_OF_A_METHOD
        and comparable(getattr(settings, name)) != comparable(baseline[name])
    ]
    return " ".join([title_of(settings.algorithm), *words])


def title_of(algorithm: Any) -> str:
    """A built-in algorithm's name in capitals, or that of the user's class."""
    name = name_of(algorithm)
    return _short(name) if ":" in name else name.upper()


def _short(name: str | None) -> str:
    return str(name).partition(":")[2].rpartition("<locals>.")[2] or str(name)


def _require_same_env(header: Mapping[str, Any], task: Task) -> None:
    """A batch is compared once it is open. Nothing that the header names is imported."""
    before, name = header["env"], task.name
    if before is None or name is None or task.is_single or _is_same_code(before, name):
        return
    if is_of_format_1(header) and name.endswith(f":{before}"):
        return  # in format 1, a bare id meant the original once its package had been imported
    if not (is_built_in(before) and task.game and (Task(before).game or [""])[0] == task.game[0]):
        raise ValueError(f"the run has env = {before}, and cannot go on with {name}")


def _require_same_settings(header: Mapping[str, Any], task: Task) -> None:
    """Two spellings agree if the same values are in force, as an id's and its settings' do."""
    if task.is_single or header["env"] is None:
        return
    first = header["env"] if is_built_in(header["env"]) and task.game else task.env
    before = (Task(first).known_keys() or {}) | header["env_settings"]
    after = (task.known_keys() or {}) | task.settings
    differing = [k for k in before | after if comparable(before.get(k)) != comparable(after.get(k))]
    if differing and task.is_compiled and not first_unreadable(header["env_settings"]):
        before, after = Task(first, header["env_settings"]).in_force(), task.in_force()
    for key in differing:
        if comparable(before.get(key)) != comparable(after.get(key)):
            raise ValueError(
                f"the run's env has {key} = {before.get(key)!r}, and cannot go on with "
                f"{after.get(key)!r}"
            )


def _require_same(before: Mapping[str, Any], name: str, value: Any, is_code: bool = True) -> None:
    stored = before[name]
    is_named = is_code and isinstance(stored, str) and isinstance(value, str)
    if not (_is_same_code(stored, value) if is_named else comparable(stored) == comparable(value)):
        raise ValueError(f"the run has {name} = {stored}, and cannot go on with {value}")


def _is_same_code(first: str, second: str) -> bool:
    """One thing has several names: through its package, its file, or the script that ran it."""
    if ":" not in first or ":" not in second:
        return first == second
    names = [spelling(name) for name in (first, second)]
    if not all(map(is_findable, names)):
        return _short(names[0]) == _short(names[1])
    if names[0] == names[1] or imported(first) is imported(second) is not None:
        return True
    (one, name), (other, other_name) = (name.split(":", 1) for name in names)
    if not name.replace(".", "").isidentifier():  # an id, which its whole package registers
        return name == other_name and one.partition(".")[0] == other.partition(".")[0]
    has_file = ".py:" in first or ".py:" in second
    return has_file and name == other_name and one.split(".")[-1] == other.split(".")[-1]
