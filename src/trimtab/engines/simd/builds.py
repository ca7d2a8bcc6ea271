"""The builds of the kernels. The build hook runs this too, so it imports nothing of Trimtab."""

import hashlib
import platform
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).with_name("c")


class Build(NamedTuple):
    """`features` are NumPy's names for what the processor must have."""

    name: str
    features: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def path(self) -> Path:
        """It is named after its sources, so an editable install never runs a stale one."""
        code = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
        digest = hashlib.sha256(code + repr((FLAGS, self.flags)).encode()).hexdigest()
        return SOURCES.with_name(f"{self.name}-{digest[:8]}.so")


_X86 = (
    Build("avx512", ("AVX512_SKX",), ("-march=x86_64_v4", "-mprefer-vector-width=512")),
    Build("avx2", ("AVX2", "FMA3", "F16C"), ("-march=x86_64_v3",)),
)
_ARM = (Build("neon", ("ASIMD",), ("-mcpu=baseline",)),)
BY_MACHINE = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}
"""The quickest first."""
BUILDS = BY_MACHINE.get(platform.machine(), ())
FLAGS = ("-O2", "-shared", "-fPIC", "-fno-math-errno", "-fno-strict-aliasing", "-Wno-psabi")
