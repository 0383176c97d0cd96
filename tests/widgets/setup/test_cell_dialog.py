"""Creating and editing a cell file in the window."""

import pytest
from PySide6.QtWidgets import QFileDialog, QWidget

from backend.config.cell import load_cell
from backend.config.cell_document import CellDocument
from backend.devices.health_check import DetectedCamera
from tests.support.urdf_samples import format_arm_urdf
from widgets.setup.cell_dialog import CellDialog
from widgets.state.console_state import ConsoleState

CELL_TEXT = """# Bench by the window.
name = "bench"  # also on its label

[arm]
kind = "mujoco"

[limits]
speed = 0.1  # students

[[keep_out]]
name = "lamp"
min_m = [0.0, 0.5, 0.0]
max_m = [0.1, 0.6, 0.4]

[[keep_out]]
name = "monitor"  # measured in May
min_m = [0.6, 0.3, 0.0]
max_m = [0.9, 0.6, 0.5]
"""


@pytest.fixture
def cell_path(tmp_path):
    (tmp_path / "bench.toml").write_text(CELL_TEXT)
    return tmp_path / "bench.toml"


@pytest.fixture
def dialog(qtbot, cell_path):
    qtbot.addWidget(parent := QWidget())
    switched_paths = []
    cameras = [DetectedCamera("D435", "0123", "3.2", True)]
    dialog = CellDialog(
        parent,
        ConsoleState(lambda _: None),
        CellDocument.load_file(cell_path),
        lambda: cameras,
        switched_paths.append,
    )
    dialog.switched_paths = switched_paths
    yield dialog
    parent.deleteLater()


def click_and_wait(qtbot, dialog, button):
    button.click()
    qtbot.waitUntil(dialog.isEnabled, timeout=60_000)


def create_new_cell(qtbot, dialog, label):
    next(action for action in dialog.new_menu.actions() if action.text() == label).trigger()
    qtbot.waitUntil(lambda: dialog.document.path is None, timeout=60_000)


def save_and_use_as(qtbot, dialog, path):
    dialog.use_button.click()
    dialog.findChild(QFileDialog).fileSelected.emit(str(path))
    dialog.findChild(QFileDialog).close()
    qtbot.waitUntil(dialog.isEnabled, timeout=60_000)


def choose_option(combo_box, key):
    combo_box.setCurrentIndex(combo_box.findData(key))
    combo_box.activated.emit(combo_box.currentIndex())


def test_save_after_edits_keeps_comments_and_other_keys(qtbot, dialog, cell_path):
    dialog.table_field.setValue(-20)
    dialog.load_field.setValue(0.25)
    dialog.box_table.get_item(0, 5).setText("750")
    dialog.box_table.get_item(2, 7).setText("550")
    dialog.box_table.setCurrentCell(1, 0)
    dialog.box_table.remove_current_box()
    dialog.add_keep_out_button.click()
    click_and_wait(qtbot, dialog, dialog.save_button)
    cell = load_cell(cell_path)
    assert (cell.table_z_m, cell.tool.load_kg, cell.limits.speed) == (-0.02, 0.25, 0.1)
    assert cell.tcp_bounds.max_m[0] == 0.75
    assert [(box.name, box.max_m[2]) for box in cell.keep_out] == [("monitor", 0.55), ("box", 0.2)]
    assert cell_path.read_text().count("#") == CELL_TEXT.count("#")


@pytest.mark.parametrize("bound_text", ["abc", "nan", "-900"])
def test_save_with_invalid_bound_leaves_file_unchanged(qtbot, dialog, cell_path, bound_text):
    dialog.box_table.get_item(1, 5).setText(bound_text)
    click_and_wait(qtbot, dialog, dialog.use_button)
    assert dialog.message_label.property("tone") == "bad"
    assert (cell_path.read_text(), dialog.switched_paths) == (CELL_TEXT, [])


def test_save_after_external_change_leaves_file_unchanged(qtbot, dialog, cell_path):
    cell_path.write_text(CELL_TEXT + "# newer\n")
    dialog.load_field.setValue(0.25)
    click_and_wait(qtbot, dialog, dialog.save_button)
    assert cell_path.read_text() == CELL_TEXT + "# newer\n"


def test_new_franka_cell_with_discovered_camera_is_saved_and_used(qtbot, dialog, tmp_path):
    create_new_cell(qtbot, dialog, "Real Franka")
    dialog.device_form.fields["arm", "host"].setText("127.0.0.7")
    dialog.discover_button.click()
    qtbot.waitUntil(lambda: dialog.camera_table.rowCount() == 1, timeout=60_000)
    dialog.add_keep_out_button.click()
    save_and_use_as(qtbot, dialog, tmp_path / "new.toml")
    cell = load_cell(*dialog.switched_paths)
    assert (cell.arm.host, cell.cameras["camera-1"].serial, len(cell.keep_out)) == ("127.0.0.7", "0123", 1)


def test_save_without_edits_leaves_text_unchanged(qtbot, dialog, cell_path):
    click_and_wait(qtbot, dialog, dialog.save_button)
    assert cell_path.read_text() == CELL_TEXT


def test_save_with_other_arm_and_gripper_uses_its_stock_fingers(qtbot, dialog, cell_path):
    choose_option(dialog.device_form.arm_combo_box, "ur5")
    choose_option(dialog.device_form.gripper_combo_box, "robotiq_2f85")
    click_and_wait(qtbot, dialog, dialog.save_button)
    cell, shipped_cell = load_cell(cell_path), CellDocument.create_simulated("ur5").cell
    assert (cell.arm, cell.gripper, cell.tool) == (shipped_cell.arm, shipped_cell.gripper, shipped_cell.tool)


@pytest.mark.parametrize("urdf_name", ["arm.urdf", "missing.urdf", ""])
def test_new_urdf_cell_is_used_only_if_its_arm_loads(qtbot, dialog, tmp_path, urdf_name):
    (tmp_path / "arm.urdf").write_text(format_arm_urdf())
    create_new_cell(qtbot, dialog, "Simulated arm from a URDF")
    dialog.device_form.fields["arm", "urdf"].setText(urdf_name)
    save_and_use_as(qtbot, dialog, tmp_path / "new.toml")
    assert bool(dialog.switched_paths) == (urdf_name == "arm.urdf")
    assert (tmp_path / "new.toml").exists() == bool(urdf_name)
    assert dialog.device_form.fields["arm", "urdf"].text() == urdf_name


@pytest.mark.parametrize("arm_source", ["ur5", "published"])
def test_new_ros_cell_is_saved_with_topics_and_modbus_gripper(qtbot, dialog, tmp_path, arm_source):
    create_new_cell(qtbot, dialog, "Real arm through ROS 2")
    form = dialog.device_form
    choose_option(form.arm_combo_box, arm_source)
    choose_option(form.connection_combo_box, "robotiq")
    form.fields["gripper", "serial_port"].setText("/dev/ttyUSB7")
    form.fields["arm", "trajectory_action"].setText("scaled/follow_joint_trajectory")
    dialog.camera_table.add_camera(kind="ros2")
    dialog.camera_table.get_item(0, 3).setText("/zed/rgb")
    dialog.camera_table.get_item(0, 4).setText("/zed/depth")
    save_and_use_as(qtbot, dialog, tmp_path / "new.toml")
    cell = load_cell(*dialog.switched_paths)
    assert (cell.arm.kind, cell.gripper_kind) == ("ros2", "robotiq")
    assert ("published" if cell.arm.urdf else cell.arm.model) == arm_source
    assert cell.arm.trajectory_action == "scaled/follow_joint_trajectory"
    assert cell.cameras["camera-1"].depth_topic == "/zed/depth"


def test_save_with_other_connection_keeps_model_that_the_old_one_implied(qtbot, dialog, cell_path):
    tables = '[arm]\nkind = "franka"\nhost = "127.0.0.7"\n[gripper]\nkind = "robotiq"\nhost = "127.0.0.8"\n'
    cell_path.write_text(f'name = "bench"\n{tables}')
    dialog._show_document(CellDocument.load_file(cell_path))
    choose_option(dialog.device_form.connection_combo_box, "ros2")
    click_and_wait(qtbot, dialog, dialog.save_button)
    gripper = load_cell(cell_path).gripper
    assert (gripper.model, gripper.kind, gripper.host) == ("robotiq_2f85", "ros2", None)


def test_edits_of_second_arm_are_saved_in_its_tables(dialog, cell_path):
    dialog._show_document(CellDocument.create_simulated("dual-panda"))
    dialog._select_manipulator("right")
    dialog.base_yaw_field.setValue(90)
    dialog.load_field.setValue(0.2)
    dialog.box_table.get_item(0, 2).setText("150")
    dialog.document.save_changes(dialog._saved_values, dialog._read_values(), cell_path)
    cell = load_cell(cell_path)
    assert [
        (view.base.yaw_deg, view.tool.load_kg, view.tcp_bounds.min_m[0], view.wrist_camera_names)
        for view in cell.list_manipulator_cells()
    ] == [(0, 0, 0.2, ("wrist_left",)), (90, 0.2, 0.15, ("wrist_right",))]
