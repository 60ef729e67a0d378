"""The first process of a made-up node's namespaces: mounts its files, runs a command as an ordinary user."""

import ctypes
import fcntl
import glob
import json
import os
import socket
import struct
import subprocess
import sys
import time

MS_BIND, MS_REC, SIOCSIFFLAGS, IFF_UP = 0x1000, 0x4000, 0x8914, 1
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind=None, flags=0, options=None):
    if libc.mount(source.encode(), target.encode(), kind, flags, options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def living_processes():
    found = []
    for folder in glob.glob("/proc/[0-9]*"):
        try:
            with open(folder + "/cmdline") as file:
                command = file.read()  # empty for a zombie
        except OSError:
            continue
        if command and folder != "/proc/1":
            found.append(command)
    return found


def main(root, settings, *command):
    settings = json.loads(settings)
    for name in ("null", "zero", "random", "urandom"):
        open(f"{root}/dev/{name}", "a").close()
        mount(f"/dev/{name}", f"{root}/dev/{name}", flags=MS_BIND)
    mount("none", f"{root}/dev/shm", b"tmpfs", options=f"size={settings['shm']}".encode())
    for container_marker in filter(os.path.exists, ("/.dockerenv", "/run/.containerenv")):
        mount("/dev/null", container_marker, flags=MS_BIND)
    for toolkit in {os.path.realpath(path) for path in glob.glob("/usr/local/cuda*") + glob.glob("/opt/cuda*")}:
        mount("none", toolkit, b"tmpfs")
    for path in ("/sys/bus/pci/devices", "/sys/module", "/proc/driver", "/dev"):
        mount(root + path, path, flags=MS_BIND | MS_REC)
    socket.sethostname("gpu07")
    if settings["loopback"]:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    subprocess.run(["sh", "-ec", settings["as_root"]], check=True)

    status = subprocess.call(["unshare", "--map-user=1000", "--map-group=1000", *command])
    give_up = time.monotonic() + 2
    while living_processes() and time.monotonic() < give_up:
        time.sleep(0.02)
    with open(f"{root}/left.json", "w") as file:
        json.dump(living_processes(), file)
    sys.exit(status if status >= 0 else 128 - status)


main(*sys.argv[1:])
