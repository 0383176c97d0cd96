"""The dual-panda cell with small images and no wrist cameras, for tests of coordinated motions."""

import contextlib
from pathlib import Path

from app.core.application_core import open_core
from backend.config.cell import load_cell
from backend.proposals.coordinated_offers import CoordinatedOffers
from hardware.sim.ground_truth import GroundTruth
from tests.support.supervisor_harness import SupervisorTestHarness, isolate_user_directories


class CoordinatedHarness(SupervisorTestHarness):
    """A supervisor harness with access to each arm."""

    @property
    def offers(self):
        """The coordinated offers for the current state, after a new observation."""
        self.proposal_service.world_model.capture_observation()
        return CoordinatedOffers(self.proposal_service, "agent")

    def get_ground_truth(self, name):
        """Return the ground truth that acts on the arm `name`."""
        return GroundTruth(self.core.devices.select_manipulator(name))

    def list_holding_arms(self):
        """Return the names of the arms that have an attached object."""
        states = self.proposal_service.world_model.get_start_states()
        return [name for name, state in states.items() if state.attached_object]

    def find_selection(self, color_name):
        """Observe, and return the largest object of this color."""
        world_model = self.proposal_service.world_model
        world_model.capture_observation()
        objects = [item for item in world_model.list_objects() if item.measurements.color_name == color_name]
        return max(objects, key=lambda item: len(item.points))

    def execute_best(self, candidates_event):
        """Execute the first candidate, and return its result."""
        return self.supervisor.execute_proposal(candidates_event.candidates[0]).execution_result


@contextlib.contextmanager
def open_coordinated_harness(root_directory, task):
    """Yield a harness in auto mode with seed 0 of `task`."""
    cell = load_cell(Path("dual-panda"))
    cameras = {
        name: camera.model_copy(update={"width": 400, "height": 300, "noise": False})
        for name, camera in cell.cameras.items()
        if camera.mount == "fixed"
    }
    with (
        isolate_user_directories(root_directory),
        open_core(cell.model_copy(update={"cameras": cameras})) as core,
    ):
        core.devices.simulator.reset_task(task, 0)
        core.proposal_service.reset_scene()
        core.supervisor.infer_grasp_state()
        core.supervisor.set_approval_mode("auto")
        yield CoordinatedHarness(core)
