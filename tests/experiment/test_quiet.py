import os

from runner.experiment.quiet import without_notices

NOTICES = b"""WARNING: All log messages before absl::InitializeLog() is called are written to STDERR
I0000 00:00:1.5    77 port.cc:153] oneDNN custom operations are on.
E0000 00:00:1.6    77 cuda_platform.cc:57] failed call to cuInit: UNKNOWN ERROR (303)
"""
ERROR = "E0000 00:00:1.7    77 cuda_dnn.cc:522] Loaded runtime CuDNN library is too old\n"


def test_notices_are_dropped_and_real_errors_still_show(capfd, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "2")
    with without_notices():
        os.write(2, NOTICES + ERROR.encode())
    assert capfd.readouterr().err == ERROR
