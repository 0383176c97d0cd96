"""The doctor dialog."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from backend.devices.health_check import HealthCheckResult
from widgets.setup.doctor_dialog import DoctorDialog


def test_doctor_dialog_shows_fix_as_plain_text_and_reruns_checks(qtbot):
    check_results = [
        [HealthCheckResult("robot", "ok", "Fine.")],
        [HealthCheckResult("robot", "failed", "<b>Silent</b>.", "Plug it in.")],
    ]
    qtbot.addWidget(dialog := DoctorDialog(None, check_results.pop))
    dialog.show()
    qtbot.waitUntil(dialog.rerun_button.isEnabled)
    assert dialog.summary_label.text() == "1 of 1 checks failed"
    [label] = [item for item in dialog.findChildren(QLabel) if "Plug it in." in item.text()]
    assert label.textFormat() == Qt.TextFormat.PlainText
    qtbot.mouseClick(dialog.rerun_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: dialog.summary_label.text() == "Fit to run")
