"""Follows docs/tutorial.md from top to bottom, without a GPU. It downloads the model."""

import re
import shutil
import sys
from pathlib import Path

import cpu_kernels
import pytest
import torch
from manual import ROOT, TUTORIAL, blocks_of
from test_docs import NEEDS_A_GPU, Reader, check_transcript

from convtune import locations

SAMPLES = pytest.importorskip("matplotlib.cbook")
timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    try:
        timm.create_model("resnet18.a1_in1k", pretrained=True)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("tutorial")
    (home / "bin").mkdir()
    (home / "bin/convtune").symlink_to(Path(locations.program()).resolve())
    shutil.copy(SAMPLES.get_sample_data("grace_hopper.jpg", asfileobj=False), folder / "photo.jpg")
    reader = Reader(folder, home)
    hub = pytest.importorskip("huggingface_hub.constants").HF_HUB_CACHE
    path = f"{Path(sys.executable).parent}:{reader.environment['PATH']}"
    reader.environment |= {"CONVTUNE": str(ROOT), "HF_HUB_CACHE": hub, "PATH": path}
    return reader


def follow(reader, block):
    if block.language == "console":
        check_transcript(reader, block)
    elif block.language == "sh":
        for command in block.commands():
            if not NEEDS_A_GPU.search(command):
                reader.run(command)
            elif not command.startswith("python"):
                assert re.search("GPU|driver", reader.run(f"! {command}").stderr)
    else:  # a file, named by its first line
        (reader.folder / block.text.split()[1]).write_text(block.text)


def test_every_step(reader, monkeypatch, capsys):
    _set_up, *steps = blocks_of(TUTORIAL)
    for block in steps:
        follow(reader, block)
    label = reader.run("python label.py").stdout
    assert label in TUTORIAL.read_text()

    monkeypatch.chdir(reader.folder)
    script = reader.read("fast.py")
    if torch.cuda.is_available():
        exec(script, {})
    else:
        with cpu_kernels.installed():
            exec(script.replace(".cuda().half()", ""), {})
    assert f"class {label.split()[0]}\n" in capsys.readouterr().out
