"""Run pyright on a user's files, with the one setting that the manual asks for."""

import json
import os
import subprocess
import sys
from pathlib import Path


def pyright_errors(files, folder, site):
    """Each error's place and message. `files` are texts by name, and `site` holds Weft."""
    folder.mkdir()
    (folder / "pyrightconfig.json").write_text(json.dumps({"reportInvalidTypeForm": False}))
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    report = json.loads(done.stdout)
    assert report["summary"]["filesAnalyzed"] == len(files)
    return [
        (f"{Path(each['file']).name}:{each['range']['start']['line'] + 1}", each["message"])
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    ]
