"""Stores an evaluation's manifest, results and reports. A killed process loses only running trials."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Literal

import filelock

from agents.providers.service_errors import is_access_error
from agents.settings import AgentSettings
from app.evaluation.trial import EvaluationConfig, EvaluationTrial, EvaluationTrialResult, TrialOutput
from backend.common.errors import InputError
from backend.common.files import read_text, rename_to_backup, write_atomically
from backend.common.serialization import from_json, to_digest_json, to_json, value_type
from backend.episodes.storage import create_episode_file
from backend.robot.arm_loader import load_arm_description
from backend.robot.stored_arm import format_stored_arm
from hardware.sim.tasks.asset_files import list_asset_files
from hardware.sim.tasks.definitions import load_task

REPORT_FILE_NAMES = ("results.json", "results.csv", "episodes.csv")

_MANIFEST_FILE_NAME = "eval.json"
_MCAP_MAGIC = b"\x89MCAP0\r\n"  # begins and ends a complete episode file


@value_type
class EvaluationManifest:
    """Contents of `eval.json`. Results may be aggregated only if they share these parameters."""

    version: Literal[1, 2]  # 2 adds `arm`
    agent: str
    playbook: str
    generator: bool
    cell: str  # This and the following values are SHA-256 digests.
    settings: str
    tasks: dict[str, str]
    assets: dict[str, str] = field(default_factory=dict)  # scene and mesh files, by task name
    reports: dict[str, str] = field(default_factory=dict)  # as last written, by file name
    arm: str = ""  # its description and meshes; empty for an unmodified Panda or FR3


def load_manifest(directory: Path) -> EvaluationManifest | None:
    """Load the manifest in `directory`, or return None if there is none."""
    manifest_path = directory / _MANIFEST_FILE_NAME
    try:
        return from_json(EvaluationManifest, read_text(manifest_path)) if manifest_path.exists() else None
    except ValueError as error:
        raise InputError(
            f"{manifest_path} is damaged, or this version of Posedeck did not write it. Choose another --out."
        ) from error


class ResultStore:
    """Trial results, episode files and reports in an evaluation's output directory."""

    def __init__(self, output_directory: Path, manifest: EvaluationManifest) -> None:
        self._output_directory = output_directory
        self._manifest = manifest

    def find_result(self, trial: EvaluationTrial) -> EvaluationTrialResult | None:
        """Return the stored result of `trial`, or None if it has not finished."""
        return self._load_result(trial.task_name, trial.seed)

    def list_results(self) -> list[EvaluationTrialResult]:
        """Return the stored results of all tasks and seeds, in that order."""
        task_indices = {task_name: index for index, task_name in enumerate(self._manifest.tasks)}
        name_parts = (path.stem.rpartition("-") for path in self._output_directory.glob("trials/*.json"))
        trial_keys = sorted(
            {
                (task_indices[task_name], task_name, int(seed))
                for task_name, _, seed in name_parts
                if task_name in task_indices and seed.isdecimal()
            }
        )
        return [result for _, task_name, seed in trial_keys if (result := self._load_result(task_name, seed))]

    def save_result(self, trial_output: TrialOutput) -> EvaluationTrialResult:
        """Save a trial's episode file and result. Return the result with its relative episode path."""
        result = trial_output.result
        if trial_output.episode_bytes is not None:
            episode_path, episode_file = create_episode_file(
                self._output_directory / "episodes", f"{result.task}-{result.seed}"
            )
            with episode_file:
                episode_file.write(trial_output.episode_bytes)
            result = replace(result, episode=str(episode_path.relative_to(self._output_directory)))
        write_atomically(self._get_result_path(result.task, result.seed), to_json(result))
        return result

    def save_reports(self, *report_texts: str) -> list[Path]:
        """Write the `REPORT_FILE_NAMES`. Return the new paths of those that had been edited or replaced."""
        backup_paths = []
        digests = {}
        for file_name, text in zip(REPORT_FILE_NAMES, report_texts, strict=True):
            path = self._output_directory / file_name
            digests[file_name] = _compute_sha256(text.encode())
            known_digests = digests[file_name], self._manifest.reports.get(file_name)
            if path.is_file() and _compute_sha256(path.read_bytes()) not in known_digests:
                backup_paths.append(rename_to_backup(path))
            write_atomically(path, text.encode())
        self.save_manifest(replace(self._manifest, reports=digests))
        return backup_paths

    def save_manifest(self, manifest: EvaluationManifest) -> None:
        """Replace the stored manifest."""
        write_atomically(self._output_directory / _MANIFEST_FILE_NAME, to_json(manifest))
        self._manifest = manifest

    def _load_result(self, task_name: str, seed: int) -> EvaluationTrialResult | None:
        """Load a trial's result. A damaged one becomes an error, so that it stays in the denominator."""
        path = self._get_result_path(task_name, seed)
        if not path.exists():
            return None
        with contextlib.suppress(InputError, ValueError):
            result = from_json(EvaluationTrialResult, read_text(path))
            if (result.task, result.seed) == (task_name, seed) and not self._is_episode_truncated(result):
                return result
        message = f"{path.name} or its episode file is damaged. Resume with this seed to run it again."
        return EvaluationTrialResult(task_name, seed, "error", "damaged", error=message)

    def _is_episode_truncated(self, result: EvaluationTrialResult) -> bool:
        """A missing episode file is not damage, because users delete them to free disk space."""
        if result.episode is None or not (path := self._output_directory / result.episode).is_file():
            return False
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(_MCAP_MAGIC), 1))
            return file.read() != _MCAP_MAGIC

    def _get_result_path(self, task_name: str, seed: int) -> Path:
        return self._output_directory / "trials" / f"{task_name}-{seed}.json"


@contextlib.contextmanager
def open_result_store(
    output_directory: Path, evaluation_config: EvaluationConfig, tasks: Sequence[str]
) -> Iterator[ResultStore]:
    """Lock `output_directory` and yield its result store.

    Raises `InputError` if it is already locked, or its manifest conflicts with `evaluation_config` or
    `tasks`.
    """
    manifest = _build_manifest(evaluation_config, tasks)
    _validate_no_foreign_files(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(output_directory / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another evaluation is running in {output_directory}.") from error
    try:
        stored_manifest = load_manifest(output_directory) or manifest
        result_store = ResultStore(output_directory, stored_manifest)
        changed_fields = _list_changed_fields(stored_manifest, manifest)
        # Correcting a model name or URL that the service refused in every trial mixes no results.
        if changed_fields == ["settings"] and (results := result_store.list_results()):
            changed_fields = (
                [] if all(is_access_error(result.error) for result in results) else changed_fields
            )
        if changed_fields:
            raise InputError(
                f"{output_directory} holds an evaluation that differs in: {', '.join(changed_fields)}. "
                "Resume it with its original options and files, or choose another --out."
            )
        result_store.save_manifest(
            replace(
                manifest,
                tasks=stored_manifest.tasks | manifest.tasks,
                assets=stored_manifest.assets | manifest.assets,
                reports=stored_manifest.reports,
            )
        )
        yield result_store
    finally:
        lock.release()


def _build_manifest(evaluation_config: EvaluationConfig, tasks: Sequence[str]) -> EvaluationManifest:
    task_configs = {Path(task).stem: load_task(task) for task in tasks}
    task_cell_texts = {
        Path(task).stem: to_digest_json(cell) for task, cell in evaluation_config.task_cells.items()
    }
    arms = [load_arm_description(cell.arm) for cell in evaluation_config.cell.list_manipulator_cells()]
    arm_digest = " ".join(arm.digest for arm in arms if format_stored_arm(arm))
    return EvaluationManifest(
        2 if arm_digest else 1,
        evaluation_config.agent,
        evaluation_config.playbook.sha256,
        evaluation_config.is_generator_enabled,
        _compute_sha256(to_digest_json(evaluation_config.cell)),
        _compute_sha256(to_digest_json(_remove_key_sources(evaluation_config.agent_settings))),
        {
            name: _compute_sha256(to_digest_json(task) + task_cell_texts.get(name, b""))
            for name, task in task_configs.items()
        },
        {
            name: _compute_sha256("".join(_compute_sha256(path.read_bytes()) for path in paths).encode())
            for name, task in task_configs.items()
            if (paths := list_asset_files(task))
        },
        arm=arm_digest,
    )


def _remove_key_sources(settings: AgentSettings) -> AgentSettings:
    """Return `settings` without the source of each API key, which affects no result."""
    roles = {
        role: role_settings.model_copy(update={"api_key_env": None, "api_key_source": None})
        for role, role_settings in settings.roles.items()
    }
    return settings.model_copy(update={"api_key_env": None, "api_key_source": "environment", "roles": roles})


def _list_changed_fields(stored_manifest: EvaluationManifest, manifest: EvaluationManifest) -> list[str]:
    changed_fields = [
        field_name
        for field_name in ("agent", "playbook", "generator", "cell", "arm", "settings")
        if getattr(manifest, field_name) != getattr(stored_manifest, field_name)
    ]
    for label, digests, stored_digests in (
        ("task", manifest.tasks, stored_manifest.tasks),
        ("scene or mesh files of task", manifest.assets, stored_manifest.assets),
    ):
        changed_fields += [
            f"{label} {name}"
            for name, digest in digests.items()
            if stored_digests.get(name, digest) != digest
        ]
    return changed_fields


def _validate_no_foreign_files(directory: Path) -> None:
    """Raise `InputError` if `directory` holds no evaluation, but has files that one would overwrite."""
    if (directory / _MANIFEST_FILE_NAME).exists():
        return
    existing_names = [name for name in REPORT_FILE_NAMES if os.path.lexists(directory / name)]
    existing_names += [f"trials/{path.name}" for path in sorted(directory.glob("trials/*.json"))[:1]]
    if existing_names:
        raise InputError(
            f"{directory} already contains {', '.join(existing_names)}, which an evaluation would overwrite. "
            "Choose another --out."
        )


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
