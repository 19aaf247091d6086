"""Run a fit in a process of its own, which can be stopped at a time limit."""

import multiprocessing
import warnings


def _serve(pipe, steps, arguments):
    warnings.simplefilter("ignore")
    for result in steps(*arguments):
        pipe.send(result)


def isolated(steps, *arguments, limit=None):
    """``steps`` yields when it is ready, when it has fitted, and then its result.

    None if the fit takes more than ``limit`` seconds.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, steps, arguments))
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return None
        ours.recv()
        return ours.recv()
    finally:
        process.kill()
        process.join()
