import errno
import os
from pathlib import Path

import pytest

from backend.common.errors import InputError
from backend.common.files import (
    read_json_content,
    rename_to_backup,
    validate_toml_key_depth,
    write_atomically,
    write_new_file,
)


def test_write_atomically_new_file_has_default_permissions(tmp_path):
    (tmp_path / "plain").write_bytes(b"")
    write_atomically(tmp_path / "results.csv", b"1")
    assert (tmp_path / "results.csv").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_write_atomically_on_failure_removes_temporary_file(tmp_path):
    (tmp_path / "existing").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "existing", b"1")
    assert os.listdir(tmp_path) == ["existing"]


def test_write_new_file_on_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def fail_to_sync(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(InputError, match=r"report\.html"):
        write_new_file(tmp_path / "report.html", b"1")
    assert os.listdir(tmp_path) == []


def test_write_new_file_on_dangling_link_does_not_follow_it(tmp_path):
    (tmp_path / "link").symlink_to("target")
    with pytest.raises(InputError):
        write_new_file(tmp_path / "link", b"1")
    assert os.listdir(tmp_path) == ["link"]


def test_rename_to_backup_twice_keeps_both_contents(tmp_path):
    for text in ("first", "second"):
        (tmp_path / "a.csv").write_text(text)
        rename_to_backup(tmp_path / "a.csv")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"a.backup.csv": "first", "a.backup-2.csv": "second"}


@pytest.mark.parametrize("template", ["{} = 1", "[{}]", "[[{}]]", "a = {{{} = 1}}", "a = {{b = 1, {} = 1}}"])
@pytest.mark.parametrize("key_part", ["a", '"a.\\""', " 'a' "])
def test_validate_toml_key_depth_long_key_names_line(template, key_part):
    with pytest.raises(InputError, match="line 2"):
        validate_toml_key_depth("b = 1\n" + template.format(".".join([key_part] * 900)), Path("a.toml"))


def test_read_json_content_with_conflicting_duplicate_key_names_it(tmp_path):
    (tmp_path / "a.json").write_text('{"fx": 600, "fy": 1, "fx": 300}')
    with pytest.raises(InputError, match="'fx'"):
        read_json_content(tmp_path / "a.json")
