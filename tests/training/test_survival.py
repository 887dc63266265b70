"""Runs that are killed, stopped, repeated or spread over processes."""

import csv
import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from monai_dilated import segment, train
from monai_dilated.data.phantoms import phantom
from monai_dilated.demo import SMALL_RECIPE
from monai_dilated.training import folder, memory
from monai_dilated.training.trainer import PatchTrainer
from monai_dilated.training.validation import CaseValidator
from tests.helpers import RECIPE, refused, save

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
OPTIONS = SMALL_RECIPE | {"epochs": 6, "validations": 3, "device": "cpu", "network_def#drop_path_rate": 0.1}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", "--master_port=29732"]


def start(dataset, output, launcher=(), **more):
    words = [word for key, value in (OPTIONS | more).items() for word in (f"--{key}", json.dumps(value))]
    command = [sys.executable, *launcher, "-m", "monai.bundle", "run", "--config_file", RECIPE / "configs/train.json"]
    command += ["--dataset_dir", dataset, "--output_dir", output, *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate(timeout=5)[0][-2000:]
        time.sleep(0.005)


def assert_same_model(first, second):
    torch.testing.assert_close(*(torch.load(run / "models/model.pt") for run in (first, second)), atol=0, rtol=0)
    assert (first / "docs/README.md").read_text() == (second / "docs/README.md").read_text()


def history(run):
    with (run / "training/history.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["validation_dice"]]


@pytest.fixture(scope="module")
def undisturbed(dataset, tmp_path_factory):
    return train(dataset, tmp_path_factory.mktemp("undisturbed"), **OPTIONS)


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, in the middle of a step."""

    def arrange(step, action):
        def iteration(trainer, *arguments):
            if trainer.state.iteration == step and pending:
                pending.pop()(trainer)
            return original(trainer, *arguments)

        original, pending = PatchTrainer._iteration, [action]
        monkeypatch.setattr(PatchTrainer, "_iteration", iteration)

    return arrange


def test_a_run_resumes_as_it_began_after_its_recipe_has_changed(dataset, undisturbed, tmp_path, at_step):
    run, recipe = tmp_path / "run", shutil.copytree(RECIPE, tmp_path / "recipe")
    with refused("holds no run to resume"):
        train(dataset, run, recipe, resume=True, **OPTIONS)
    at_step(31, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(dataset, run, recipe, **OPTIONS)
    changed = json.loads((recipe / "configs/train.json").read_text()) | {"validations": 1}
    changed["optimizer"] = {"_target_": "torch.optim.SGD", "params": "$@network.parameters()"}
    (recipe / "configs/train.json").write_text(json.dumps(changed))
    with refused(r"other options \(optimizer\).* --resume"):
        train(dataset, run, recipe, **OPTIONS)
    train(dataset, run, recipe, resume=True)
    assert_same_model(run, undisturbed)
    assert json.loads((run / "configs/train.json").read_text())["resume"] is False


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_and_the_same_command_goes_on(dataset, undisturbed, tmp_path, at_step, capsys, number, error):
    handler = signal.getsignal(number)
    at_step(31, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(error):
        train(dataset, tmp_path, **OPTIONS)
    assert signal.getsignal(number) == handler and "stopped at 33%" in (tmp_path / "docs/README.md").read_text()
    segment(phantom(100)[0], tmp_path)
    assert "training has not finished" in capsys.readouterr().err
    with refused(r"unfinished run with other options \(epochs\)"):
        train(dataset, tmp_path, **OPTIONS | {"epochs": 7})
    train(dataset, tmp_path, **OPTIONS)
    assert "Resuming at 43%" in capsys.readouterr().out
    assert_same_model(tmp_path, undisturbed)
    assert [(row["step"], row["epoch"]) for row in history(tmp_path)] == [("24", "2"), ("48", "4"), ("72", "6")]
    assert {path.name for path in (tmp_path / "training").iterdir() if path.name != ".lock"} == {
        *("history.csv", "history.png", "run.json", "split.json", "validation")
    }


def test_the_plan_is_frozen_and_changed_data_is_refused(dataset, tmp_path, at_step, monkeypatch):
    data, options = shutil.copytree(dataset, tmp_path / "data"), OPTIONS | {"epochs": 1, "batch_size": None}
    at_step(2, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **options)
    save(phantom(50)[1], data / "labelsTr/phantom1.nii.gz")
    with refused(r"other cases \(phantom1"):
        train(data, tmp_path / "run", **options)
    monkeypatch.setattr(memory, "usable_memory", lambda _: 1)
    resumed, fresh = (train(dataset, tmp_path / name, **options) for name in ("run", "small"))
    assert [json.loads((run / "configs/train.json").read_text())["plan"]["batch_size"] for run in (resumed, fresh)] == [
        6,
        1,
    ]


def test_the_best_score_survives_a_resume_and_a_worse_model_never_replaces_it(dataset, tmp_path, at_step, monkeypatch):
    def run(validator):
        original(validator)
        validator.state.metrics["mean_dice"] = scores.pop(0)

    original, scores = CaseValidator.run, [0.65, 0.0, 0.1]
    monkeypatch.setattr(CaseValidator, "run", run)
    at_step(30, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path, **OPTIONS)
    best = (tmp_path / "models/model.pt").read_bytes()
    train(dataset, tmp_path, **OPTIONS)
    assert (tmp_path / "models/model.pt").read_bytes() == best and "step 24" in (
        tmp_path / "docs/README.md"
    ).read_text()


def test_a_nan_loss_and_a_full_disk_keep_the_last_good_files(dataset, undisturbed, tmp_path, at_step, monkeypatch):
    def full(state, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    at_step(30, lambda trainer: trainer.network.head.expand.data.fill_(torch.nan))
    with refused("stopped being a number at step 30"):
        train(dataset, tmp_path, **OPTIONS)
    files = [tmp_path / "models/model.pt", tmp_path / "training/checkpoint.pt"]
    good = [path.read_bytes() for path in files]
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*checkpoint.pt"):
        patch.setattr(folder.torch, "save", full)
        train(dataset, tmp_path, **OPTIONS, checkpoint_minutes=0)
    assert [path.read_bytes() for path in files] == good
    assert_same_model(train(dataset, tmp_path, **OPTIONS), undisturbed)


def test_two_runs_cannot_share_a_folder(dataset, tmp_path):
    with folder.RunFolder(tmp_path).locked(), refused("another run is training into it"):
        train(dataset, tmp_path, **OPTIONS)


@pytest.mark.parametrize(("kills", "epochs"), [(2, 6), pytest.param(20, 60, marks=pytest.mark.slow)])
def test_a_run_killed_at_random_moments_ends_with_the_same_weights(dataset, tmp_path, kills, epochs):
    rng, run, options = random.Random(0), tmp_path / "killed", {"epochs": epochs, "checkpoint_minutes": 0.001}
    for _ in range(kills):
        began, process = time.time(), start(dataset, run, **options)
        written = run / "configs/train.json"
        wait_for(lambda path=written, since=began: path.exists() and path.stat().st_mtime > since, process)
        time.sleep(rng.uniform(0, 1.3))
        process.kill()
        assert process.communicate() and process.returncode == -signal.SIGKILL
    process = start(dataset, run, **options)
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0 and (kills < 20 or "Resuming" in printed), printed[-2000:]
    assert_same_model(run, train(dataset, tmp_path / "never", **OPTIONS | options))


def test_two_processes_train_validate_each_case_once_write_one_bundle_and_resume(dataset, tmp_path):
    options = {"val_fraction": 0.6, "epochs": 20}
    stopped = start(dataset, tmp_path / "a", TORCHRUN, **options)
    wait_for((tmp_path / "a/training/checkpoint.pt").exists, stopped)
    stopped.terminate()
    assert "Stopped at" in stopped.communicate(timeout=120)[0]
    printed = [start(dataset, tmp_path / name, TORCHRUN, **options).communicate(timeout=300)[0] for name in "ab"]
    assert [text.count("The model is trained") for text in printed] == [1, 1] and printed[0].count("Resuming") == 1, (
        printed
    )
    assert_same_model(tmp_path / "a", tmp_path / "b")
    assert history(tmp_path / "a")[-1]["step"] == str(20 * 2 * 24 // 16)  # an epoch is shared among the processes

    # The report is made from the saved masks, and weighs each case once; so must the score during training.
    with (tmp_path / "a/training/validation/summary.csv").open(encoding="utf-8-sig") as file:
        *_, total = csv.DictReader(file)
    assert float(total["dice"]) == pytest.approx(max(float(row["validation_dice"]) for row in history(tmp_path / "a")))
    assert int(total["scored"]) == 3 * 4
