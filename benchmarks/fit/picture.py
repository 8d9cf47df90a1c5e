"""Write the report for this machine's perl, and save a picture of it."""

import shutil
import subprocess
import sys

from browser import open_page
from subjects import BUILD, WORKLOADS

import hotfold

folder = BUILD / "fit"
folder.mkdir(parents=True, exist_ok=True)
perl, profile, report = shutil.which("perl"), folder / "perl.prof", folder / "perl.html"
hotfold.record(perl, profile, ["{}", WORKLOADS / "train.pl"], stdout=subprocess.DEVNULL)
hotfold.write_report(perl, [profile], report)
with open_page(report) as page:
    page.set_window_size(1200, 1000)
    page.save_screenshot(sys.argv[1])
