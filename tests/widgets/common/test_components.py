"""Text layout helpers."""

from widgets.common.components import wrap_text


def test_wrap_text_on_overflow_ends_with_ellipsis():
    rows = wrap_text("clear by 12 mm " * 9, 12, 70, 3)
    assert len(rows) == 3
    assert rows[-1].endswith("…")


def test_wrap_text_keeps_number_with_its_unit():
    rows = wrap_text("clear by 12 mm " * 9, 12, 70, 3)
    assert not any(row.startswith("mm") for row in rows)
