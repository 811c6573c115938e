"""Images that keep their roots as distributions do. With PROGRAMS, they have this machine's."""

import shutil

from lab.engines import rootfs
from lab.servers import certificate
from lab.system import STATE

PROGRAMS = (*(f"-v/usr/{part}:/usr/{part}:ro" for part in ("bin", "sbin", "lib", "lib64", "share")),
            "-ePATH=/usr/sbin:/usr/bin:/bin", "-eHOME=/tmp", "-w/tmp")
EXTRACTED = "/etc/pki/ca-trust/extracted"
# Each path has the lab's root, or is a directory, or a link.
ROOTS, DIRECTORY = None, ""
LAYOUTS = {
    "debian": {"/etc/ssl/certs/ca-certificates.crt": ROOTS, "/etc/apt/apt.conf.d": DIRECTORY,
               "/usr/local/share/ca-certificates/lab.crt": ROOTS},
    "slim": {"/etc/apt": DIRECTORY, "/usr/local/share": DIRECTORY},
    "alpine": {"/etc/ssl/certs/ca-certificates.crt": ROOTS, "/etc/apk": DIRECTORY,
               "/etc/ssl/cert.pem": "certs/ca-certificates.crt"},
    "fedora": {f"{EXTRACTED}/pem/tls-ca-bundle.pem": ROOTS,
               "/etc/pki/ca-trust/source/anchors": DIRECTORY,
               "/etc/pki/tls/certs/ca-bundle.crt": f"{EXTRACTED}/pem/tls-ca-bundle.pem",
               "/etc/ssl/certs": "../pki/tls/certs"},
    "none": {},
}


def system_root(layout, name=None):
    root = STATE / "images" / f"system-{name or layout}"
    if root.exists():
        return root
    shutil.copytree(rootfs(), root, symlinks=True)
    shutil.rmtree(root / "etc/ssl")
    (root / "usr").mkdir()
    for link in "lib", "lib64":
        (root / link).symlink_to(f"usr/{link}")
    for path, kind in LAYOUTS[layout].items():
        (place := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        if kind is ROOTS:
            shutil.copy(certificate().authority, place)
        else:
            place.symlink_to(kind) if kind else place.mkdir()
    return root


_imported = set()


def system_image(engine, layout):
    if (engine.client, layout) not in _imported:
        _imported.add((engine.client, layout))
        engine.import_image(layout, system_root(layout))
    return layout
