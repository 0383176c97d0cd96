"""The pendant panel, with one page for each manipulator."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QScrollArea, QTabWidget

from backend.config.cell import CellConfig
from widgets.actions.key_filter import GlobalKeyFilter
from widgets.actions.registry import ActionRegistry
from widgets.common.components import Panel, create_column_layout
from widgets.pendant.manipulator_pendant import ManipulatorPendant
from widgets.state.console_state import ConsoleState
from widgets.state.topics import StateTopic


class PendantPanel(Panel):
    """Shows the pendant of the selected manipulator. Choosing another page selects its manipulator."""

    def __init__(
        self, state: ConsoleState, action_registry: ActionRegistry, key_filter: GlobalKeyFilter
    ) -> None:
        super().__init__(state)
        self._key_filter = key_filter
        self.pendants: dict[str, ManipulatorPendant] = {}  # by manipulator
        self._cell: CellConfig | None = None  # of `pendants`
        self.page_tabs = QTabWidget(tabBarAutoHide=True)
        self.page_tabs.setAccessibleName("Pendant of each arm")
        self.page_tabs.currentChanged.connect(
            lambda index: state.cell_status.select_manipulator(list(self.pendants)[index])
        )
        self.setLayout(create_column_layout(self.page_tabs))
        self.jog_button = action_registry.create_action_button("jog", "Enable jog", variant="flat")
        self.title_bar_widgets.append(self.jog_button)
        self.subscribe(StateTopic.CELL | StateTopic.MANIPULATOR, self._show_selected_page)

    @property
    def selected_pendant(self) -> ManipulatorPendant:
        """The page in view. The panel must have been shown."""
        return self.pendants[self.state.cell_status.selected_manipulator]

    def showEvent(self, event: QShowEvent) -> None:
        self._show_selected_page()

    def _show_selected_page(self) -> None:
        cell_status = self.state.cell_status
        # A restarted core reads the cell file again, which may have changed.
        if cell_status.robot and cell_status.cell != self._cell and (self.isVisible() or self.pendants):
            self._create_pages()
        if self.pendants:
            self.page_tabs.setCurrentIndex(list(self.pendants).index(cell_status.selected_manipulator))

    def _create_pages(self) -> None:
        cell_status = self.state.cell_status
        self._cell = cell_status.cell
        self.pendants = {}
        with QSignalBlocker(self.page_tabs):
            while old_page := self.page_tabs.widget(0):
                self.page_tabs.removeTab(0)
                old_page.deleteLater()
            for name, robot in cell_status.robots.items():
                self.pendants[name] = ManipulatorPendant(self.state, robot, self._key_filter)
                scroll_area = QScrollArea(widgetResizable=True)
                scroll_area.setFrameShape(QFrame.Shape.NoFrame)
                scroll_area.setWidget(self.pendants[name])
                self.page_tabs.addTab(scroll_area, name)
