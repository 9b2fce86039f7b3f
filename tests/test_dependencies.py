"""What pyproject.toml promises, held to the wheels that the lock file lists for each platform of docs/install.md."""

import re
import shutil
import subprocess
import tomllib
from functools import cache
from importlib import metadata

import pytest
from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tools.conformance import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MINORS = [minor for minor in range(30) if f"3.{minor}" in SpecifierSet(PROJECT["requires-python"])]
INSTALL_PAGE = (ROOT / "docs/install.md").read_text()


def linux(machine, glibc):
    wheels = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(glibc + 1))]
    return "linux", machine, "#1 SMP", wheels


def mac(machine, version):
    return "darwin", machine, f"Darwin Kernel Version {version + 9}.6.0", [*tags.mac_platforms((version, 0), machine)]


PLATFORMS = {
    "linux": linux("x86_64", 28),
    "linux-arm": linux("aarch64", 34),
    "windows": ("win32", "AMD64", "10.0.26100", ["win_amd64"]),
    "windows-arm": ("win32", "ARM64", "10.0.26100", ["win_arm64"]),
    **{
        f"macos-{version}-{machine}": mac(machine, version)
        for version in (13, 14, 15)
        for machine in ("arm64", "x86_64")
    },
}


@cache
def exported(*extras):
    words = ["uv", "export", "--frozen", "--no-dev", "--no-hashes", "--no-emit-project", "--no-annotate", "--no-header"]
    text = subprocess.check_output([*words, *(f"--extra={extra}" for extra in extras)], cwd=ROOT, text=True)
    return list(map(Requirement, text.splitlines()))


@cache
def locked():
    return tomllib.loads((ROOT / "uv.lock").read_text())["package"]


@cache
def locked_tags():
    return {
        (package["name"], f"=={package['version']}"): {
            tag for wheel in package.get("wheels", ()) for tag in parse_wheel_filename(wheel["url"].split("/")[-1])[3]
        }
        for package in locked()
    }


def installed(platform, minor, *extras):
    system, machine, kernel, wheels = PLATFORMS[platform]
    environment = {"sys_platform": system, "platform_machine": machine, "platform_version": kernel}
    environment |= {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
    chosen = {r.name: str(r.specifier) for r in exported(*extras) if not r.marker or r.marker.evaluate(environment)}
    usable = {*tags.cpython_tags((3, minor), [f"cp3{minor}"], wheels), *tags.compatible_tags((3, minor), None, wheels)}
    assert [pin for pin in chosen.items() if not locked_tags()[pin] & usable] == []
    assert len([name for name in chosen if name in ("onnxruntime", "onnxruntime-gpu")]) == 1
    return chosen


def is_old_mac(platform):
    return bool(re.match("macos-(13|.*x86_64)", platform))


@pytest.mark.parametrize("minor", [MINORS[0], MINORS[-1]])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_nothing_has_to_be_compiled(platform, minor):
    minor = max(minor, 12) if platform == "windows-arm" else minor  # PyYAML has no earlier wheel there
    minor = min(minor, 13) if is_old_mac(platform) else minor  # nor onnxruntime 1.23 a later one
    chosen = installed(platform, minor, "compile", "ray", "serve", "webgpu")
    assert ("ray" in chosen) == (platform != "windows-arm" and not platform.endswith("x86_64"))
    # The plug-in's wheel is for macOS 14, and it needs a later onnxruntime than an Intel Mac gets.
    assert ("onnxruntime-ep-webgpu" in chosen) == (not is_old_mac(platform))


def test_the_pythons_that_are_allowed_are_the_ones_tested_and_documented():
    oldest, newest = f"3.{MINORS[0]}", f"3.{MINORS[-1]}"
    assert f"pythons=({oldest} {newest})" in (ROOT / ".ci/run").read_text()
    assert f"Python {oldest} to {newest}" in INSTALL_PAGE
    light = tomllib.loads((ROOT / "light/pyproject.toml").read_text())["project"]
    assert light["requires-python"] == PROJECT["requires-python"]


def test_the_licence_note_names_each_dependency_that_declares_a_gnu_licence():
    note = INSTALL_PAGE.partition("## Licences")[2].partition("\n## ")[0]
    assert "PyAV" in note and "OpenCV" in note  # their wheels hold FFmpeg, which their metadata does not tell
    needed = {Requirement(line).name for line in PROJECT["dependencies"]}
    for package in metadata.distributions():
        fields = package.metadata
        terms = " ".join([*fields.get_all("Classifier", []), *fields.get_all("License-Expression", [])])
        if (name := canonicalize_name(package.name)) in needed and "GPL" in terms:
            assert name in note


def test_each_dependency_is_capped_below_its_next_breaking_release():
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for requirement in (Requirement(line) for group in groups for line in group):
        if requirement.name == "certifi":  # its versions are dates
            continue
        major, minor = max(Version(each["version"]) for each in locked() if each["name"] == requirement.name).release[
            :2
        ]
        next_breaking = f"{major + 1}" if major else f"0.{minor + 1}" if minor else "0.1"
        caps = [Version(bound.version) for bound in requirement.specifier if bound.operator == "<"]
        assert caps, requirement
        # A cap may run one release ahead of the lock file, since CI also installs without it.
        assert min(caps) <= Version(next_breaking) or (not major and min(caps).minor == minor + 2), requirement


def test_the_list_for_your_own_onnxruntime_is_complete():
    needed = {Requirement(line).name for line in PROJECT["dependencies"]}
    listed = re.search(r"pip install (av .*)", INSTALL_PAGE)[1].split()
    assert set(listed) == {name for name in needed if not name.startswith(("onnxruntime", "opencv"))}


@pytest.mark.parametrize("platform", ["linux", "windows"])
def test_cuda12_brings_a_cudnn_with_code_for_old_cards(platform):
    """In the fat binaries of libcudnn_ops, 9.10.2 has sm_50, 60, 61 and 70, and 9.11.1 starts at sm_75."""
    assert Version(installed(platform, 11, "cuda12")["nvidia-cudnn-cu12"].lstrip("=")) < Version("9.11")


@pytest.mark.parametrize(
    ("platform", "extra", "cudnn"),
    [
        *((platform, "cuda", "nvidia-cudnn-cu13") for platform in ("linux", "linux-arm", "windows")),
        *((platform, "cuda12", "nvidia-cudnn-cu12") for platform in ("linux", "windows")),
    ],
)
def test_an_extra_for_cuda_brings_its_libraries(platform, extra, cudnn):
    assert {"onnxruntime-gpu", cudnn} <= set(installed(platform, 11, extra))


def test_each_dependency_is_used():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "darkparse").rglob("*.py"))
    modules = {"onnxruntime-gpu": "onnxruntime", "opencv-python": "cv2", "pillow": "PIL", "pyyaml": "yaml"}
    for name in {Requirement(line).name for line in PROJECT["dependencies"]}:
        module = modules.get(name, name.replace("-", "_"))
        assert re.search(rf'(?m)^ *(import|from) {module}\b|import_module\("{module}"', source), name
