"""What `hotfold` exports."""

from hotfold.application.exporting import export_app as export_app
from hotfold.application.installing import install_app as install_app
from hotfold.application.installing import uninstall_app as uninstall_app
from hotfold.application.running import run_app as run_app
from hotfold.application.status import app_status as app_status
from hotfold.binary.settings import Settings as Settings
from hotfold.binary.summary.results import Optimized as Optimized
from hotfold.jobs.app.benching import bench_app as bench_app
from hotfold.jobs.app.optimizing import optimize_app as optimize_app
from hotfold.jobs.checking import original_addresses as original_addresses
from hotfold.jobs.checking import verify as verify
from hotfold.jobs.dumping import dump as dump
from hotfold.jobs.optimizing import optimize as optimize
from hotfold.jobs.path_recording import record_call_paths as record_call_paths
from hotfold.jobs.profiles import convert_profile as convert_profile
from hotfold.jobs.profiles import merge_profiles as merge_profiles
from hotfold.jobs.profiles import show_profile as show_profile
from hotfold.jobs.reporting import write_report as write_report
from hotfold.jobs.surveying import survey_app as survey_app
from hotfold.jobs.training import instrument as instrument
from hotfold.jobs.training import record as record
from hotfold.jobs.wheel_bench import bench as bench
from hotfold.jobs.wheels import WheelOptimized as WheelOptimized
from hotfold.measure.compare import Comparison as Comparison
from hotfold.profile.storage import reset_profile as reset_profile
