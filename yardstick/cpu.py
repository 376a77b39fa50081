"""Identifies the CPU, and denies a process the use of AMX."""

import ctypes
import errno
import os
import platform
import struct
from pathlib import Path

SYS_ARCH_PRCTL = 158
ARCH_REQ_XCOMP_PERM = 0x1023


def read_cpuinfo() -> dict[str, str]:
    """Returns the fields of the first processor in /proc/cpuinfo."""
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def describe_cpu(cpuinfo: dict[str, str]) -> str:
    """Returns the CPU's name, family, model and vector extensions. A hypervisor may report only a brand as the name."""
    details = [f"{key.removeprefix('cpu ')} {cpuinfo[key]}" for key in ("cpu family", "model") if key in cpuinfo]
    flags = cpuinfo.get("flags", "").split()
    details += [flag for flag in ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "amx_tile") if flag in flags]
    name = cpuinfo.get("model name", platform.machine())
    return f"{name} ({', '.join(details)})" if details else name


def has_extensions_beyond_avx2(cpuinfo: dict[str, str]) -> bool:
    return not {"avx512f", "avx_vnni"}.isdisjoint(cpuinfo.get("flags", "").split())


def call_prctl(option: int, *arguments: int) -> None:
    words = map(ctypes.c_ulong, [*arguments, 0, 0, 0, 0][:4])
    if ctypes.CDLL(None, use_errno=True).prctl(option, *words):
        raise OSError(f"prctl({option}) failed: {os.strerror(ctypes.get_errno())}")


def deny_amx() -> None:
    """Makes the request for AMX permission fail with EPERM, in the calling thread and those that it starts.

    Linux lets a process execute AMX instructions only after arch_prctl(ARCH_REQ_XCOMP_PERM) has succeeded.
    """
    if platform.machine() != "x86_64":
        return
    load_word, jump_if_equal, return_value = 0x20, 0x15, 0x06  # BPF opcodes.
    syscall_number_offset, first_argument_offset = 0, 16  # Offsets in struct seccomp_data.
    seccomp_ret_errno, seccomp_ret_allow = 0x00050000, 0x7FFF0000
    instructions = [  # Each BPF instruction is (opcode, jump offset if true, jump offset if false, operand).
        (load_word, 0, 0, syscall_number_offset),
        (jump_if_equal, 0, 3, SYS_ARCH_PRCTL),
        (load_word, 0, 0, first_argument_offset),
        (jump_if_equal, 0, 1, ARCH_REQ_XCOMP_PERM),
        (return_value, 0, 0, seccomp_ret_errno | errno.EPERM),
        (return_value, 0, 0, seccomp_ret_allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in instructions))
    sock_fprog = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    pr_set_no_new_privs, pr_set_seccomp, seccomp_mode_filter = 38, 22, 2
    call_prctl(pr_set_no_new_privs, 1)
    call_prctl(pr_set_seccomp, seccomp_mode_filter, ctypes.addressof(sock_fprog))
