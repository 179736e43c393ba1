"""The public names of `capnoguard`. Type checkers and `lazy_loader` both read this file."""

from .api import predict as predict
from .api import simulate as simulate
from .board.flash import flash as flash
from .board.package import write_package as write_package
from .codegen.export import export as export
from .codegen.runtime.export import export_runtime as export_runtime
from .demo import run_demo as run_demo
from .errors import CheckFailed as CheckFailed
from .errors import InputError as InputError
from .importers.conway import import_conway as import_conway
from .importers.logs import import_logs as import_logs
from .live_monitor.command import monitor as monitor
from .models.apnea.events import features as features
from .models.driver import GateFailed as GateFailed
from .models.driver import Result as Result
from .models.driver import evaluate as evaluate
from .models.driver import train as train
from .rig.adapter import Adapter as Adapter
from .rig.characterization.command import characterize as characterize
from .rig.conformance.sensor_check import check_sensor as check_sensor
from .rig.example import example as example
from .rig.hil_report import hil as hil
from .rig.play import play as play
from .rig.replay import replay as replay
from .rig.replay import replay_many as replay_many
from .runs import Run as Run
from .runs import load_run as load_run
from .virtual_board.command import emulate as emulate

__version__: str
