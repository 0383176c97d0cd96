"""The types whose keys reach a file or `--json` output, and their normalized JSON schemas.

After a compatible change of format, update the checked-in schemas: `python -m tests.formats.stored_types`.
"""

import json
from pathlib import Path

from pydantic import TypeAdapter, create_model

from agents.playbook.routine_draft import _DraftFile
from agents.playbook.store import _PlaybookStoreState
from agents.runtime.harness import AgentSnapshot
from agents.settings import AgentSettings
from app.evaluation.report import EvaluationStatistics
from app.evaluation.result_store import EvaluationManifest
from app.evaluation.trial import EvaluationTrialResult
from backend.calibration.store import CellCalibration
from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.config.cell import CellConfig
from backend.devices.health_check import HealthCheckResult
from backend.domain.campaign import Campaign
from backend.episodes.analysis.summary import EpisodeSummary
from backend.episodes.export.pose_edits import PoseEditRecord
from backend.episodes.file_format import load_event_types
from backend.episodes.notes import EpisodeNote
from backend.perception.capture_formats.camera_file import PinholeParameters
from backend.perception.capture_formats.frame_settings import FrameSettings
from backend.planning.moves_file import MovesFile
from backend.proposals.snapshot import ProposalServiceSnapshot
from backend.robot.description import JointLimits
from backend.robot.named_poses import _NamedPoseFile
from backend.robot.stored_arm import StoredArm
from backend.teaching.corrections import Correction
from backend.teaching.paired_comparison import PairedComparison
from backend.teaching.paired_comparison import PairedStatistics as TaskComparison
from backend.teaching.playbook import Playbook, PlaybookDraft, PlaybookVersion
from backend.teaching.pose_usage import PoseUse
from backend.teaching.routine import Routine
from backend.world.shape_store import _ShapeFile
from hardware.sim.tasks.schema import TaskConfig
from hardware.sim.world import _SimulationSnapshot

SCHEMA_DIRECTORY = Path(__file__).parent / "schemas"

STORED_TYPES = {
    **{f"event_{stored_name}": event_type for stored_name, event_type in load_event_types().items()},
    "agent_settings": AgentSettings,
    "calibration": CellCalibration,
    "campaign": Campaign,
    "capture_camera": create_model("CameraFile", __base__=(FrameSettings, PinholeParameters)),
    "cell": CellConfig,
    "correction": Correction,
    "doctor_check": HealthCheckResult,
    "drawn_shapes": _ShapeFile,
    "episode_arm": StoredArm,
    "episode_note": EpisodeNote,
    "episode_summary": EpisodeSummary,
    "evaluation_parameters": EvaluationManifest,
    "evaluation_statistics": EvaluationStatistics,
    "evaluation_trial": EvaluationTrialResult,
    "exported_edit": PoseEditRecord,
    "joint_limits": JointLimits,
    "moves": MovesFile,
    "named_poses": _NamedPoseFile,
    "playbook": Playbook,
    "playbook_activation": _PlaybookStoreState,
    "playbook_comparison": PairedComparison,
    "playbook_draft": PlaybookDraft,
    "playbook_task_comparison": TaskComparison,
    "playbook_version": PlaybookVersion,
    "pose_use": PoseUse,
    "routine": Routine,
    "routine_draft": _DraftFile,
    "snapshot_agents": AgentSnapshot,
    "snapshot_obstacle_map": ObstacleMapSnapshot,
    "snapshot_proposals": ProposalServiceSnapshot,
    "snapshot_simulator": _SimulationSnapshot,
    "task": TaskConfig,
}


def build_schema(stored_type):
    """Return the JSON schema of `stored_type` with references inlined, and without Python names or prose."""
    schema = TypeAdapter(stored_type).json_schema()
    # Refusal codes are added often, so they are pinned once, in `refusal_codes.txt`.
    definitions = schema.pop("$defs", {}) | {"RefusalCode": {"type": "string"}}

    def normalize_node(node):
        if isinstance(node, list):
            return [normalize_node(element) for element in node]
        if not isinstance(node, dict):
            return node
        normalized = normalize_node(definitions[node["$ref"].rpartition("/")[2]]) if "$ref" in node else {}
        for keyword, content in node.items():
            if keyword == "properties":  # a stored key may itself be "title" or "description"
                normalized[keyword] = {key: normalize_node(child) for key, child in content.items()}
            elif keyword in ("default", "const", "enum"):
                normalized[keyword] = content
            elif keyword not in ("$ref", "title", "description"):
                normalized[keyword] = normalize_node(content)
        return normalized

    return normalize_node(schema)


def write_schemas():
    for format_name, stored_type in STORED_TYPES.items():
        schema_text = json.dumps(build_schema(stored_type), indent=1)
        (SCHEMA_DIRECTORY / f"{format_name}.json").write_text(schema_text + "\n", "utf-8")


if __name__ == "__main__":
    write_schemas()
