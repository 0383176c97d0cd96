import pytest

from backend.robot.urdf.packages import PackageResolver


@pytest.mark.parametrize(
    ("urdf_directory", "package_directory"),
    [
        ("acme_support/urdf", "acme_support"),
        ("src/cell_description/urdf", "src/acme_support"),
        ("download/acme-main/urdf", "download/acme-main"),
        ("renamed/robots/arms", "renamed"),
        ("cells", "install/acme_support/share/acme_support"),
        ("cells", "ament/share/acme_support"),
    ],
)
def test_package_uri_resolves_in_a_usual_layout(tmp_path, monkeypatch, urdf_directory, package_directory):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "ament"))
    for directory in (urdf_directory, package_directory):
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    if package_directory == "renamed":
        (tmp_path / "renamed/package.xml").write_text("<package><name>acme_support</name></package>")
    resolver = PackageResolver.from_environment(tmp_path / urdf_directory, [str(tmp_path / "install")])
    assert (
        resolver.resolve_uri("package://acme_support/a%20b.stl") == tmp_path / package_directory / "a b.stl"
    )
