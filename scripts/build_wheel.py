"""Build the platform wheel for Linux x86-64: the plain wheel, with every program and the library that they load.

pip install -e ".[release]"
python scripts/build_wheel.py
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hbstan.engine.build import build
from hbstan.engine.condarc import conda_settings
from hbstan.engine.download import download
from hbstan.engine.programs import VECTORISED, Program, program_names
from hbstan.engine.toolchain import find_toolchain, private_prefix
from hbstan.paths import cache_folder

ROOT = Path(__file__).resolve().parents[1]
PLATFORM = "manylinux_2_24_x86_64"
MOST_BYTES = 30 * 10**6
# conda-forge's C++ runtime is newer than manylinux allows, so each program takes what it needs of it inside itself.
LINKER_FLAGS = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
# TBB comes only as a shared library, and later builds need that newer runtime. Its version 12 interface is stable,
# and programs without threads call it only to start and stop.
TBB = "tbb ==2021.7.0 h924138e_0"
TBB_LIBRARY = "libtbb.so.12"
PACKAGES = ("cmdstan", "libstdcxx-devel_linux-64", "libgcc-devel_linux-64")
LICENCE = "BSD-3-Clause AND Apache-2.0 AND BSL-1.0 AND MIT AND MPL-2.0 AND GPL-3.0-only WITH GCC-exception-3.1"
_MATH = "bin/cmdstan/stan/lib/stan_math"
LICENCE_TEXTS = {
    "CmdStan.txt": "bin/cmdstan/LICENSE",
    "Stan.txt": "bin/cmdstan/stan/LICENSE.md",
    "Stan-Math.txt": f"{_MATH}/LICENSE.md",
    "Boost.txt": f"{_MATH}/lib/boost_*/LICENSE_1_0.txt",
    "Eigen.txt": f"{_MATH}/lib/eigen_*/COPYING.README",
    "Eigen-BSD.txt": f"{_MATH}/lib/eigen_*/COPYING.BSD",
    "MPL-2.0.txt": f"{_MATH}/lib/eigen_*/COPYING.MPL2",
    "SUNDIALS.txt": f"{_MATH}/lib/sundials_*/LICENSE",
    "SUNDIALS-notice.txt": f"{_MATH}/lib/sundials_*/NOTICE",
    "Apache-2.0.txt": f"{_MATH}/licenses/tbb-license.txt",
    "GPL-3.0.txt": f"{_MATH}/lib/eigen_*/COPYING.GPL",
    "GCC-exception-3.1.txt": "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", metavar="FOLDER", help="by default, dist")
    output = parser.parse_args().output
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        parser.error("the platform wheel is built only on Linux x86-64")
    # Only conda-forge's compiler builds for an old glibc. Programs that are linked in this way are kept apart.
    os.environ.update(CMDSTAN="none", LDFLAGS=LINKER_FLAGS, HBSTAN_CACHE=str(cache_folder() / "wheel"))
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = plain_wheel(Path(scratch))
        add_programs(folder / "hbstan" / "programs")
        add_tbb(folder / "hbstan" / "programs", Path(scratch) / "tbb")
        (metadata,) = folder.glob("*.dist-info")
        add_licences(metadata)
        replace_line(metadata / "WHEEL", "Root-Is-Purelib: true", "Root-Is-Purelib: false")
        replace_line(metadata / "WHEEL", "Tag: py3-none-any", f"Tag: py3-none-{PLATFORM}")
        run(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", scratch)
        (wheel,) = Path(scratch).glob(f"*{PLATFORM}.whl")
        check(wheel)
        print(f"{shutil.copy(wheel, output)}: {wheel.stat().st_size / 1e6:.1f} MB")


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def plain_wheel(scratch: Path) -> Path:
    """Unpacked."""
    run(sys.executable, "-m", "build", "--wheel", "--outdir", scratch, ROOT)
    run(sys.executable, "-m", "wheel", "unpack", *scratch.glob("*.whl"), "--dest", scratch / "unpacked")
    (folder,) = (scratch / "unpacked").iterdir()
    return folder


def add_programs(folder: Path) -> None:
    sources = [ROOT / "stan" / f"{name}.stan" for name in program_names()]
    programs = [*map(Program, sources), *(Program(path, avx2=True) for path in sources if path.stem in VECTORISED)]
    find_toolchain()  # for its licences, even if nothing is left to build
    folder.mkdir()
    for program, built in zip(programs, build(programs), strict=True):
        relocate(built, folder / program.prebuilt.name)


def add_tbb(folder: Path, prefix: Path) -> None:
    download(TBB, prefix, conda_settings(), otherwise="")
    relocate(prefix / "lib" / TBB_LIBRARY, folder / TBB_LIBRARY)


def relocate(source: Path, target: Path) -> None:
    """Copy it without its symbols, to look for its libraries beside itself."""
    run(private_prefix() / "bin" / "x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", target, source)
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", target)
    target.chmod(0o755)


def add_licences(metadata: Path) -> None:
    folder = metadata / "licenses" / "bundled"
    folder.mkdir()
    for name, pattern in LICENCE_TEXTS.items():
        (text,) = private_prefix().glob(pattern)
        shutil.copyfile(text, folder / name)
    records = [json.loads(path.read_bytes()) for path in sorted(private_prefix().glob("conda-meta/*.json"))]
    used = [f"{each['name']} =={each['version']} {each['build']}" for each in records if each["name"] in PACKAGES]
    packages = "\n".join(f"- `{package}`" for package in [*used, TBB])
    notice = Path(__file__).with_name("wheel_notice.md").read_text(encoding="utf-8")
    (folder / "README.md").write_text(notice.format(packages=packages), encoding="utf-8")
    files = [f"License-File: bundled/{path.name}" for path in sorted(folder.iterdir())]
    lines = "\n".join([f"License-Expression: {LICENCE}", *files])
    replace_line(metadata / "METADATA", "License-Expression: BSD-3-Clause", lines)


def replace_line(path: Path, old: str, new: str) -> None:
    lines = path.read_text(encoding="utf-8").split("\n")
    lines[lines.index(old)] = new
    path.write_text("\n".join(lines), encoding="utf-8")


def check(wheel: Path) -> None:
    audit = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    if f'is consistent with the following platform tag: "{PLATFORM}"' not in audit:
        sys.exit(f"auditwheel does not accept the wheel as {PLATFORM}: {audit}")
    if wheel.stat().st_size > MOST_BYTES:
        sys.exit(f"The wheel has {wheel.stat().st_size:,} bytes, and may have {MOST_BYTES:,}.")


if __name__ == "__main__":
    main()
