"""Rewrite every file that building and testing three Debian packages runs, and then build three others with those.

All of it happens in a Debian root under build/, which takes root's rights to make and to enter.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import hotfold

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
WORK = PROJECT / "build" / "bench-app"
ROOT = WORK / "debian"
# Each three: C++ with CMake, C with Autotools, and Perl.
TRAINING = ("tinyxml2", "libyaml", "liburi-perl")
JUDGING = ("libjsoncpp", "jansson", "libyaml-tiny-perl")
ENTER = """
    mount --bind "$0" "$0" && cd "$0" && mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc
    pivot_root . mnt && cd / && umount --lazy /mnt
    exec env -i HOME=/root PATH=/usr/sbin:/usr/bin PYTHONPATH=/opt/hotfold DEBIAN_FRONTEND=noninteractive "$@"
"""


def inside(*command):
    entering = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", ENTER, ROOT]
    return subprocess.run([*entering, *command], check=True, stdout=subprocess.PIPE, text=True).stdout


def make_root():
    if (ROOT / "sources" / "complete").exists():
        return
    shutil.rmtree(ROOT, ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    bootstrap = ["debootstrap", "--variant=buildd", "--merged-usr", "bookworm", ROOT]
    subprocess.run(bootstrap, check=True, stdout=subprocess.DEVNULL)
    sources = ROOT / "etc/apt/sources.list"
    sources.write_text(sources.read_text() + sources.read_text().replace("deb ", "deb-src "))
    packages, apt = " ".join((*TRAINING, *JUDGING)), "apt-get -qq --no-install-recommends"
    steps = f"{apt} update; {apt} install python3; {apt} build-dep {packages}; mkdir /sources; cd /sources"
    inside("sh", "-ec", f"{steps}; {apt} source --download-only {packages}; touch complete")


def install_hotfold():
    target = ["--upgrade", "--target", ROOT / "opt/hotfold", "--python-version", "3.11", "--only-binary", ":all:"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *target, PROJECT], check=True)
    shutil.copy(HERE / "build-packages.sh", ROOT / "opt")


def programs():
    return inside("sh", "-c", "find /usr /var/lib -type f -print0 | sort -z | xargs -0 sha256sum").splitlines()


def main():
    make_root()
    install_hotfold()
    folder = ROOT / "opt/fast"
    if folder.exists():
        hotfold.uninstall_app(folder, root=ROOT)
        shutil.rmtree(folder)
    optimize = ["python3", "-m", "hotfold", "app", "optimize", "--json", "-o", "/opt/fast", "--include", "*"]
    result = json.loads(inside(*optimize, "--", "/opt/build-packages.sh", *TRAINING))
    (WORK / "debian.json").write_text(json.dumps(result, indent=2))
    rewritten = [file for file in result["files"] if file["state"] == "optimized"]
    share = sum(file["share"] for file in rewritten)
    print(f"Debian root: {len(rewritten)} files rewritten, with {share:.0%} of the time")
    print(f"  check: {result['check']}")
    for reason, count in Counter(file["reason"] for file in result["files"] if file["reason"]).items():
        print(f"  {count} skipped: {reason}")

    expected, before = inside("/opt/build-packages.sh", *JUDGING), programs()
    hotfold.install_app(folder, root=ROOT)
    replaced = len(set(before) - set(programs()))
    found = inside("/opt/build-packages.sh", *JUDGING)
    hotfold.uninstall_app(folder, root=ROOT)
    is_restored = programs() == before
    print(
        f"  installed under {replaced} names; uninstall {'restored' if is_restored else 'DID NOT RESTORE'} every file"
    )
    print(f"  {', '.join(JUDGING)}: {expected.count('.deb')} packages and the tests' counts", end=" ")
    print("are the same" if found == expected else f"DIFFER:\n{expected}\n{found}", flush=True)
    return found == expected and is_restored and replaced >= len(rewritten) > 0 and not result["check"]["only_status"]


if __name__ == "__main__":
    sys.exit(not main())
