"""What gets installed works on its own, wherever it is moved."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from launch import BUILD, ROOT, cmake_cache, run, summary

CACHE = cmake_cache()
TORCH = Path(CACHE["LibTorch_INCLUDE_DIR"]).parent
OUTSIDE = ["-S", ROOT / "examples/outside", "-B", "outside", f"-DCMAKE_CXX_COMPILER={CACHE['CMAKE_CXX_COMPILER']}"]
pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.skipif(bool(CACHE["LOCKSTEP_SANITIZE"]), reason="a build with sanitizers is not for installing"),
]


def call(*command, code=0):
    return run(command[1:], program=command[0], code=code, timeout=800)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a place")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "TGZ", "-B", folder / "packed")
    (archive,) = folder.glob("packed/*.tar.gz")
    call("tar", "-xf", archive, "-C", folder, "--strip-components=1")
    next(folder.glob("lib*/lockstep")).joinpath("torch").symlink_to(TORCH)
    return folder


def test_nothing_installed_points_into_the_checkout(prefix):
    texts = [path.read_text() for path in prefix.glob("lib*/cmake/lockstep/*")]
    texts += [
        call("readelf", "--dynamic", path) for path in [prefix / "bin/train", *prefix.glob("lib*/liblockstep.so")]
    ]
    assert len(texts) > 4 and not [text for text in texts if f"{ROOT}/" in text or f"{BUILD}/" in text]
    assert (prefix / "share/doc/lockstep/LICENSE").exists()


def test_the_launch_script_finds_train_on_the_path(prefix):
    path = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    run("--output out", program=prefix / "share/lockstep/mpi_launch/local.sh", env=path)
    assert summary("out")["ranks"] == 2 and summary("out")["test"]["accuracy"] > 0.95
    versions = run("--version", program=prefix / "bin/train")
    assert re.search(r"Lockstep \d.*, LibTorch \d.*, .*MPI.*\d, HDF5 \d.*, (NCCL \d|no NCCL)", versions)


def test_public_headers_need_only_each_other_and_libtorch(prefix):
    headers = list(prefix.glob("include/lockstep/*/*.h"))
    assert len(headers) > 30 and not list(prefix.glob("include/lockstep/*/*/"))
    for header in headers:
        for name in re.findall(r"#include <(.*\..*)>", header.read_text()):
            assert (prefix / "include" / name).exists() or name.split("/")[0] in ("ATen", "c10", "torch", "sys"), header


def test_an_outside_project_finds_the_package_and_trains(prefix):
    call("cmake", *OUTSIDE, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", "outside")
    first, *_, last = map(float, re.findall(r"^loss (\S+)", run("", 2, program="outside/outside"), re.M))
    assert first > 1.5 and last < 0.7  # The ten lines set no seed.


def test_another_libtorch_is_refused(prefix):
    for name in ("include/torch/csrc/api/include/torch/torch.h", "lib/libc10.so", "lib/libtorch_cpu.so"):
        Path("old", name).parent.mkdir(parents=True, exist_ok=True)
        Path("old", name).touch()
    Path("old/include/torch/csrc/api/include/torch/version.h").write_text('#define TORCH_VERSION "2.1.0"')
    output = call("cmake", *OUTSIDE, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLibTorch_ROOT={Path.cwd()}/old", code=1)
    assert "is 2.1.0" in " ".join(output.split())


@pytest.fixture
def url():
    """Of a repository with the files as they are now, committed or not."""
    left_out = shutil.ignore_patterns(".*", "build", "build-*", "runs", "offline-deps", "tests")
    shutil.copytree(ROOT, "repository", symlinks=True, ignore=left_out)
    git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Test"]):
        call(*git, *words)
    return Path("repository").resolve().as_uri()


def test_fetch_content_adds_the_library_alone_and_optimises_it(url):
    """Compiling it all again would take minutes, so this stops at the commands."""
    call("cmake", *OUTSIDE, "-G", "Ninja", f"-DLOCKSTEP_URL={url}", f"-DLibTorch_ROOT={TORCH}")
    commands = call("ninja", "-C", "outside", "-t", "commands").splitlines()
    (own,) = [line for line in commands if line.endswith("outside/main.cpp")]
    (library,) = [line for line in commands if line.endswith(("/optimizer.cpp", "/unity_optim_cxx.cxx"))]
    assert f"{TORCH}/include" in own or str(TORCH) == os.environ.get("CONDA_PREFIX")
    assert "-Wshadow" not in own and "-DNDEBUG" in library and " -O2" in library
    assert not [line for line in commands if "/cli/" in line]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_companion_installs(url, source):
    def pip(verb, *words):
        call(sys.executable, "-m", "pip", verb, "--no-index", "--no-deps", "--no-build-isolation", *words)

    wanted = f"git+{url}#subdirectory=python"
    if source == "wheel":
        pip("wheel", "./repository/python")
        (wanted,) = Path.cwd().glob("*.whl")
    pip("install", "--target", "site", wanted)
    shutil.rmtree("repository")
    code = "import lockstep; lockstep.write_data('a.h5', {'x': [[1.0], [2.0]], 'y': [0, 1]}); print(lockstep.__file__)"
    assert "site/lockstep" in run(["-c", code], program=sys.executable, env={"PYTHONPATH": "site"})
    assert "Apache License" in next(Path("site").glob("*.dist-info/licenses/LICENSE")).read_text()
    assert Path("a.h5").exists() and Path("site/bin/lockstep-wandb").exists()
    said = run("save nowhere --output out", code=2, program="site/bin/lockstep", env={"PYTHONPATH": "site"})
    assert said.startswith("error: 'nowhere' holds neither a finished run nor a checkpoint")
