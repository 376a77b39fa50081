#!/usr/bin/env python3
"""Writes the node test cases of the installed onnx package in ONNX's test data layout, for HONE_ONNX_CASES."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases


def serialize_value(value: Any) -> bytes:
    """Returns a TensorProto with raw data, or no bytes if `value` is a sequence or an empty optional."""
    if isinstance(value, TensorProto):
        value = numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        return b""
    return bytes(numpy_helper.from_array(np.asarray(value)).SerializeToString())


def write_case(case: Any, case_directory: Path) -> None:
    """Writes the model and the first data set of `case`."""
    data_directory = case_directory / "test_data_set_0"
    data_directory.mkdir(parents=True, exist_ok=True)
    (case_directory / "model.onnx").write_bytes(case.model.SerializeToString())
    for prefix, values in zip(("input", "output"), case.data_sets[0], strict=True):
        for index, value in enumerate(values):
            (data_directory / f"{prefix}_{index}.pb").write_bytes(serialize_value(value))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Some cases overflow intentionally.
        cases = collect_testcases()
    for case in cases:
        write_case(case, output_directory / case.name)
    print(f"Wrote {len(cases)} cases to {output_directory}.")


if __name__ == "__main__":
    main()
