"""Runs the tool in forks of a process that has imported it and TVM, which halves the time of a small build.

    warm_python.py SOCKET            serves until its input ends
    warm_python.py SOCKET CODE ...   is like `python -c CODE ...`

`support.py` takes this way only where a test sets nothing that Python reads as it starts.
"""

import marshal
import os
import socket
import sys


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.connect(address)
        socket.send_fds(link, [marshal.dumps((arguments, os.getcwdb(), dict(os.environb)))], [0, 1, 2])  # noqa: PTH109
        status = int(link.recv(16))
    if status < 0:
        import signal

        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _load(address):
    import gc
    import importlib

    from tvm_buildhook.util import resources
    from tvm_buildhook.worker import main

    main._import_tvm(needs_ml_dtypes=True)
    main._import_tvm = lambda *_, **__: None
    for name in ("worker.jobs", "frontends.cli", "build", "pipeline"):
        importlib.import_module(f"tvm_buildhook.{name}")
    importlib.import_module("tvm_buildhook.tvm_patches").install()
    for name in (
        "tvm_buildhook.models.entries",
        "onnx",
        "setuptools.build_meta",
        "setuptools.command.bdist_wheel",
    ):
        importlib.import_module(name)
    cold = resources.own_command

    def own_command(python, module, function):
        if function != "serve_jobs":
            return cold(python, module, function)
        code = "import sys; sys.path.remove(''); from tvm_buildhook.worker import main; main.serve_jobs()"
        return [python, "-IS", __file__, address, code]

    resources.own_command = own_command
    gc.freeze()


def _become(arguments, folder, variables):
    import tempfile

    os.chdir(folder)
    os.environb.clear()
    os.environb.update(variables)
    sys.path.insert(0, "")
    tempfile.tempdir, sys.argv = None, ["-c", *arguments[1:]]
    status = 0
    try:
        exec(arguments[0], {"__name__": "__main__"})
    except SystemExit as stop:
        if not isinstance(status := stop.code or 0, int):
            print(stop.code, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.stdout.flush()
    os._exit(status)


def _attend(link):
    """Run one request in a child, which ends if the asking process does."""
    import select
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, *_ = socket.recv_fds(link, 1 << 18, 3)
    if not (child := os.fork()):
        link.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        _become(*marshal.loads(request))
    for stream in streams:
        os.close(stream)
    if link in select.select([link, os.pidfd_open(child)], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    else:
        link.send(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())


def serve(address):
    import select
    import signal

    del sys.path[0]
    _load(address)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    while listener in select.select([listener, 0], [], [])[0]:
        link, _ = listener.accept()
        if not os.fork():
            try:
                listener.close()
                _attend(link)
            finally:
                os._exit(0)
        link.close()


if __name__ == "__main__":
    ask(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1])
