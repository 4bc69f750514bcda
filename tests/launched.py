"""Run a test's function in other processes.

They are forked from a server that has imported torch and skood, which takes seconds, once.
"""

import faulthandler
import multiprocessing.forkserver

import torch.multiprocessing

START_METHOD = "forkserver"
_MOST_SECONDS = 900


def start_server():
    # torch imports its compiler with the first optimizer.
    multiprocessing.set_forkserver_preload(["skood", "torch._dynamo", "pandas", "pytest"])
    multiprocessing.forkserver.ensure_running()


def launch(function, *args, n_processes=1):
    """Call `function(rank, *args)` in each process. If one fails, end the others and raise."""
    start_server()
    torch.multiprocessing.start_processes(
        _call, (function, *args), n_processes, start_method=START_METHOD
    )


def _call(rank, function, *args):
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
    torch.set_num_threads(1)
    function(rank, *args)
