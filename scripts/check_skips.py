#!/usr/bin/env python3
"""Fails if a report from `ctest --output-junit` lists a test that was skipped or disabled unexpectedly."""

import argparse
import os
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

# Each opt-in test, and the environment variable that enables it.
OPT_IN_TESTS = {
    "Conformance.AllCasesMatchOnKernels": "HONE_TEST_ALL_ONNX",
    "Conformance.SelectedCasesMatchOrAreRejected": "HONE_ONNX_CASES",
    "Tensat.ProvesRuleFileAndDetectsUnsoundRules": "HONE_TENSAT_RULES",
}


def get_expected_skips(cuda_directory: Path) -> list[str]:
    """Returns glob patterns for the tests whose prerequisite is absent."""
    has_ptxas = shutil.which("ptxas") or (cuda_directory / "bin/ptxas").exists()
    has_prerequisite = {name: variable in os.environ for name, variable in OPT_IN_TESTS.items()} | {
        "CudaDeclarations.MatchToolkitHeader": (cuda_directory / "include/cuda.h").exists(),
        "FakeDriverSymbols.ExistInRealDriver": (cuda_directory / "lib64/stubs/libcuda.so").exists(),
        "Ptxas.ReportsKernelResourcesAndErrors": has_ptxas,
        "*/DefaultCudaKernels.AssembleWithoutSpillsOrStack/*": has_ptxas,
        "*/ProposedTensorCoreKernels.AssembleWithoutSpillsOrStack/*": has_ptxas,
    }
    return [pattern for pattern, is_present in has_prerequisite.items() if not is_present]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--cuda-directory", type=Path, default=Path("/usr/local/cuda"))
    args = parser.parse_args()
    try:
        tests = ElementTree.parse(args.report).findall("testcase")
    except (OSError, ElementTree.ParseError) as error:
        parser.error(f"cannot read '{args.report}': {error}")
    patterns = get_expected_skips(args.cuda_directory)
    skipped = [test.attrib["name"] for test in tests if test.get("status") in ("notrun", "disabled")]
    unexpected = [name for name in skipped if not any(fnmatchcase(name, pattern) for pattern in patterns)]
    for name in unexpected:
        print(f"check_skips: {name} was skipped unexpectedly. Its output is in {args.report}.", file=sys.stderr)
    return int(bool(unexpected))


if __name__ == "__main__":
    sys.exit(main())
