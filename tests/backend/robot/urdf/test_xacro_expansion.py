from pathlib import Path

import pytest

from backend.common.errors import InputError
from backend.robot.urdf import xacro_expansion
from tests.support.urdf_samples import format_arm_urdf, load_sample_arm

URDF = format_arm_urdf()
XACRO_NAME = "workspace/acme_description/urdf/arm.xacro"


def load_with_name(tmp_path, name_expression, header=""):
    """Load the sample arm with `name_expression` as the name of its first joint."""
    text = URDF.replace('name="joint1"', f'name="{name_expression}"').replace("<link", f"{header}<link", 1)
    return load_sample_arm(tmp_path, text, urdf_name=XACRO_NAME)


def test_xacro_with_include_yaml_and_arguments_expands(tmp_path):
    package_directory = tmp_path / "install/acme_parts"
    package_directory.mkdir(parents=True)
    (package_directory / "sizes.yaml").write_text("upper_arm: !millimeters 350")
    (package_directory / "sizes.xacro").write_text(
        '<robot xmlns:xacro="http://www.ros.org/wiki/xacro">'
        """<xacro:property name="sizes" value="${xacro.load_yaml('$(find acme_parts)/sizes.yaml')}"/>"""
        "</robot>"
    )
    header = (
        '<xacro:include filename="$(find acme_parts)/sizes.xacro"/>'
        '<xacro:arg name="is_long" default="false"/>'
        """<xacro:property name="extra" value="$(eval 0.1 if is_long else 0)"/>"""
    )
    text = URDF.replace('"0 0 0.4" rpy', '"0 0 ${sizes.upper_arm + extra}" rpy').replace(
        "<link", f"{header}<link", 1
    )
    arm_toml = f'home_q = {[0] * 6}\npackage_paths = ["install"]\nxacro_arguments = {{ is_long = true }}'
    arm = load_sample_arm(tmp_path, text, arm_toml, XACRO_NAME)
    assert (arm.T_link_urdf[2].T @ arm.T_parent_joint[2])[2, 3] == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("expression", "pattern"),
    [
        ("${undefined_length}", "undefined_length"),
        ("${(lambda: ().__class__)()}", "__class__ is not allowed"),
        ("${(x for x in [1]).gi_frame}", "gi_frame is not allowed"),
        ("${python.vars(str)}", "vars"),
        ("$(eval open)", "open"),
        ("$(optenv POSEDECK_TEST_SECRET none)", "POSEDECK_TEST_SECRET is not available"),
        ("${xacro.load_yaml('../../../secret.yaml')}", "outside the description's packages"),
        ("${xacro.load_yaml('$(find notes)/secret.yaml')}", "outside the description's packages"),
        ("${xacro.load_yaml('link.yaml')}", "is hidden"),
        ("$(find acme_gripper)", "package 'acme_gripper' was not found"),
        ("${'a' * 2**31}", "out of memory"),
        ("${'a' * 6000000}", "expands to more than"),
    ],
)
def test_xacro_with_forbidden_or_invalid_expression_is_refused(tmp_path, monkeypatch, expression, pattern):
    monkeypatch.setenv("POSEDECK_TEST_SECRET", "hunter2")
    for directory_name in ("notes", ".config", Path(XACRO_NAME).parent):
        (tmp_path / directory_name).mkdir(parents=True)
    for directory_name in ("", "notes", ".config"):
        (tmp_path / directory_name / "secret.yaml").write_text("hunter2")
    (tmp_path / XACRO_NAME).with_name("link.yaml").symlink_to(tmp_path / ".config/secret.yaml")
    with pytest.raises(InputError, match=f"arm.xacro: xacro failed: .*{pattern}"):
        load_with_name(tmp_path, expression)


def test_xacro_with_recursive_macro_is_refused(tmp_path):
    with pytest.raises(InputError, match="recursion"):
        load_with_name(
            tmp_path, "joint1", '<xacro:macro name="again"><xacro:again/></xacro:macro><xacro:again/>'
        )


def test_xacro_with_endless_expression_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(xacro_expansion, "MAX_CPU_S", 1)
    with pytest.raises(InputError, match="did not finish"):
        load_with_name(tmp_path, "${python.sum(python.range(10**15))}")


def test_xacro_with_misspelled_argument_names_the_declared_ones(tmp_path):
    text = URDF.replace("<link", '<xacro:arg name="ur_type" default="ur5"/><link', 1)
    with pytest.raises(InputError, match=r"no argument 'urtype'.*\['ur_type'\]"):
        load_sample_arm(tmp_path, text, 'xacro_arguments = { urtype = "ur10" }', XACRO_NAME)
