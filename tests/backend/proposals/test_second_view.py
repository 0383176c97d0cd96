import pytest

from app.core.application_core import open_core
from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.domain.selection import ImageClick
from hardware.sim.ground_truth import GroundTruth
from hardware.sim.tasks.schema import TaskConfig, TaskObjectConfig
from tests.support.grasp_scenes import offer_valid_grasps
from tests.support.perception_scenes import ROBOT


def find_grasp_after_second_view(cell, object_config):
    """Return the best grasp of the only object, after the move that its first refusal names."""
    with open_core(cell) as core:
        service = core.proposal_service
        ground_truth = GroundTruth(core.devices)
        ground_truth.reset_task(TaskConfig(instruction="Lift.", objects={"part": object_config}), 0)
        service.reset_scene()

        def select_part():
            service.world_model.capture_observation()
            click = ImageClick("front", *ground_truth.find_object_pixel("part", "front"))
            return service.world_model.select_object([click], "operator")

        with pytest.raises(RefusedError) as error_info:
            offer_valid_grasps(service, select_part())
        assert error_info.value.refusal.code == RefusalCode.NO_GRASP
        assert service.current_proposal.id in error_info.value.refusal.advice
        assert core.supervisor.execute_proposal(service.current_proposal).execution_result.is_completed
        return offer_valid_grasps(service, select_part())[0].request


def test_grasp_of_box_seen_face_on_proposes_view_that_measures_it():
    cameras = ROBOT.cell.cameras
    low_camera = cameras["front"].model_copy(
        update={"position_m": (1.15, -0.3, 0.15), "look_at_m": (0.5, -0.3, 0.12)}
    )
    cell = ROBOT.cell.model_copy(update={"cameras": {"front": low_camera, "wrist": cameras["wrist"]}})
    box = TaskObjectConfig(size_m=(0.05, 0.14, 0.18), position_m=(0.55, -0.3), colour="red")
    assert find_grasp_after_second_view(cell, box).contact_width_m == pytest.approx(0.05, abs=0.008)


def test_grasp_of_distant_low_plate_proposes_view_that_measures_its_rim():
    plate = TaskObjectConfig(shape="bowl", size_m=(0.16, 0.16, 0.018), position_m=(0.68, 0), colour="red")
    assert "across the rim" in find_grasp_after_second_view(ROBOT.cell, plate).label
