"""confine.py OUTSIDE COMMAND...: run COMMAND with vsock denied, and never on the network OUTSIDE.

adbd is a root shell with no authentication. A network namespace doesn't hide its vsock port.
"""

import ctypes
import errno
import os
import sys

ALLOW, FAIL_WITH, EQUAL, AF_VSOCK = 0x7FFF0000, 0x00050000, 4, 40


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("unused", ctypes.c_uint64),
    )


outside, *command = sys.argv[1:]
if os.readlink("/proc/self/ns/net") == outside:  # noqa: PTH115
    sys.exit("Refusing to run outside the rig's network namespace.")

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
call = seccomp.seccomp_syscall_resolve_name(b"socket")
is_vsock = ctypes.byref(Comparison(0, EQUAL, AF_VSOCK, 0))
refused = FAIL_WITH | errno.EPERM
if seccomp.seccomp_rule_add_array(rules, refused, call, 1, is_vsock) or seccomp.seccomp_load(rules):
    sys.exit("Refusing to run without the vsock filter.")

os.environ.update(ADB_MDNS="0", ADB_EMU="0", ADB_USB="0")
os.execvp(command[0], command)
