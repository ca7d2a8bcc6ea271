"""Compiles the native engine's kernels with Zig's C compiler, which pip fetches for the build."""

import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "src/trimtab/engines/simd")
        known = runpy.run_path(str(folder / "builds.py"))
        builds = known["BUILDS"] if sys.platform in ("linux", "darwin") else ()
        # Python's process has the C library already, so one wheel serves every release of that.
        linking = (
            ["-nostdlib", "-s"] if sys.platform == "linux" else ["-undefined", "dynamic_lookup"]
        )

        def compile_one(build: Any) -> None:
            """One that is there already stays, since a running process may have loaded it."""
            compiler = [sys.executable, "-m", "ziglang", "cc", *known["FLAGS"], *build.flags]
            if not build.path.exists():
                with tempfile.TemporaryDirectory(dir=folder) as work:
                    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), work)
                    made = Path(work, build.path.name)
                    command = [*compiler, *linking, folder / "c/kernels.c", "-o", made]
                    subprocess.run(command, env=os.environ | caches, check=True)
                    made.replace(build.path)

        for stale in set(folder.glob("*.so")) - {build.path for build in builds}:
            stale.unlink()
        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_one, builds))
        if builds:
            platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
            build_data["artifacts"].append("*.so")
