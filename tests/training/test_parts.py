import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from PIL import Image

from monai_dilated.bundle.plan import Label
from monai_dilated.components import BalancedDiceCELoss, PatchAugmentation, WarmupPolynomial
from monai_dilated.data.organs import mirrored_classes
from monai_dilated.evaluation.overlap import dice_by_label
from monai_dilated.inference.windows import slab_logits
from monai_dilated.training import schedule
from monai_dilated.training.history import History
from tests.helpers import refused


@pytest.mark.parametrize(("progress", "weights"), [(0, [1, 10, 100, 1]), (1, [1, 1, 1, 1])])
def test_the_loss_is_monais_dice_plus_weighted_cross_entropy(progress, weights):
    torch.manual_seed(0)
    logits, target = torch.randn(2, 4, 5, 6, 3), torch.randint(3, (2, 1, 5, 6, 3))
    loss = BalancedDiceCELoss([10000, 100, 1, 0])
    loss.progress = progress
    dice = DiceLoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)(logits, target)
    torch.testing.assert_close(
        loss(logits, target), dice + F.cross_entropy(logits, target[:, 0], torch.tensor(weights).float())
    )


def test_a_time_budget_holds_the_whole_schedule_despite_pauses(monkeypatch):
    now, rates = [100.0], []
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now[0])
    budget = schedule.Budget(None, minutes=2, started=90.0)
    budget.reserve_s = 10
    while budget.progress < 1:
        rates.append(WarmupPolynomial()(budget.progress))
        now[0] += 0.5
        budget.advance(len(rates))
        if len(rates) == 50:
            now[0] += 20
            budget.resume()
    assert 197 <= now[0] <= 198 and rates[0] < 0.02 and max(rates) > 0.9 and rates[-1] < 0.03


@pytest.mark.parametrize("roi_size", [(24, 32), (16, 24, 12)])
def test_augmentation_moves_image_and_label_together(roi_size):
    torch.manual_seed(0)
    label = F.interpolate(torch.randint(2, (16, 1, *[3] * len(roi_size))).float(), [n + 8 for n in roi_size])
    options = {"appearance_probability": 0, "flip_axes": [0, 1], "quarter_turns": True}
    image, moved = PatchAugmentation(roi_size, **options)(label.half(), label.byte())
    assert image.shape == moved.shape == (16, 1, *roi_size) and (image.round() != moved).float().mean() < 0.01
    restyled, _ = PatchAugmentation(roi_size, warp_probability=0, appearance_probability=1)(label, label)
    middle = label[(..., *[slice(4, -4)] * len(roi_size))]
    assert 0.7 < np.corrcoef(restyled.flatten(), middle.flatten())[0, 1] < 0.999


def test_a_left_right_flip_keeps_each_label_on_its_side():
    torch.manual_seed(0)
    label = torch.tensor([1, 1, 3, 0, 2, 2]).view(1, 1, 6, 1).expand(20, 1, 6, 6)
    augment = PatchAugmentation((6, 6), 0, 1, 0, 0, flip_axes=[0], mirrored_classes=[0, 2, 1, 3])
    assert {tuple(row) for row in augment(label, label)[1][:, 0, :, 0].tolist()} == {
        (1, 1, 3, 0, 2, 2),
        (1, 1, 0, 3, 2, 2),
    }


def test_sides_are_paired_by_name_or_refused():
    names = ["background", "Left kidney", "liver", "right_kidney", "lung_R", "lung_L", "AdrenalLeft", "AdrenalRight"]
    labels = [Label(i, name) for i, name in enumerate(names)]
    assert mirrored_classes(labels) == [0, 3, 2, 1, 5, 4, 7, 6]
    for unknown in (labels[:3], [labels[0], Label(1, "label 1"), Label(2, "label 2")]):
        with refused("take 0 out of flip_axes"):
            mirrored_classes(unknown)


def test_dice_counts_a_false_and_a_missed_organ_as_zero():
    found = dice_by_label(np.array([1, 1, 2, 0, 0]), np.array([1, 0, 0, 3, 9]), [1, 2, 3, 4])
    np.testing.assert_allclose(found, [2 / 3, 0, 0, np.nan])


@pytest.mark.parametrize("roi_size", [(24, 24), (24, 24, 4)])
def test_washing_out_dims_enhanced_organs_of_a_ct_and_nothing_else(roi_size):
    torch.manual_seed(0)
    label = torch.zeros(50, 1, *roi_size)
    label[:, :, 8:16] = 1
    image = (torch.where(label > 0, 200.0, -100.0) - 50) / 100
    options = {"warp_probability": 0, "appearance_probability": 0, "washout_probability": 1}
    scale = {"clip": [-125, 275], "mean": 50, "std": 100}
    washed = PatchAugmentation(roi_size, **options, intensity=scale | {"hounsfield": True})(image, label)[0] * 100 + 50
    organ = washed[:, :, 10:14]
    assert 4 < organ.min() < 30 and organ.max() < 150 and torch.allclose(washed[:, :, :6], torch.tensor(-100.0))
    assert torch.equal(PatchAugmentation(roi_size, **options, intensity=scale)(image, label)[0], image)


def test_enhancement_shifts_an_organs_tissue_as_one_and_leaves_its_gas_and_the_background():
    torch.manual_seed(0)
    label, image = torch.zeros(200, 1, 24, 24), torch.full((200, 1, 24, 24), 50.0)
    label[:, :, 8:16], image[:, :, :, 16:], image[:, :, 0] = 1, -500, 900
    scale = {"clip": [-500, 900], "mean": 0, "std": 1, "hounsfield": True}
    options = {"warp_probability": 0, "appearance_probability": 0, "enhancement_probability": 1}
    change = (PatchAugmentation((24, 24), **options, intensity=scale)(image, label)[0] - image)[:, 0]
    tissue = change[:, 10:14, :14].flatten(1)
    assert tissue.std(1).max() < 1e-3 and 30 < tissue[:, 0].std() < 50
    assert not change[:, :6].any() and not change[:, :, 18:].any()


@pytest.mark.parametrize("roi_size", [(40, 60), (40, 60, 20)])
def test_a_bend_is_smooth_and_as_large_as_asked(roi_size):
    torch.manual_seed(0)
    ramps = torch.tensor(np.indices([n + 20 for n in roi_size])).float().expand(30, -1, *[-1] * len(roi_size))
    plain, bent = (PatchAugmentation(roi_size, 0, 1, 1, 0, bend=bend)(ramps, ramps[:, :1])[0] for bend in (0, 0.02))
    for axis, n in enumerate(roi_size):
        assert 0.01 < (bent - plain)[:, axis].std() / n < 0.022 and bent[:, axis].diff(dim=1 + axis).min() > 0


def test_a_thinned_patch_is_what_inference_makes_of_a_short_scan():
    torch.manual_seed(0)
    crops = torch.arange(7).expand(200, 1, 4, 4, 7)
    images, labels = PatchAugmentation((4, 4, 7), 0, 1, 0, 0, thin_probability=1)(crops, crops)
    columns = {tuple(column) for column in labels[:, 0, 0, 0].tolist()}
    assert len(columns) == 7 and (2, 2, 2, 3, 4, 4, 4) in columns and torch.equal(labels, images.long())

    def blend(patch):
        seen.add(tuple(patch.flatten().tolist()))
        return patch[0].permute(3, 2, 1, 0)[None]

    seen = set()
    for column in columns:
        scan = torch.tensor(sorted(set(column))).float().view(1, 1, 1, -1)
        assert torch.equal(torch.stack(list(slab_logits(scan, blend, 7, 0.5))).flatten(), scan.flatten())
    assert seen == columns


@pytest.mark.parametrize("dices", [[np.nan], [np.nan, np.nan], [np.nan, 0.5], [0.2, np.nan, 0.5]])
def test_the_learning_curve_is_drawn_with_no_validation_one_or_several(dices, tmp_path):
    history = History(tmp_path, [], tensorboard=False)
    for step, dice in enumerate(dices, start=1):
        history.add(step, 1, 0.1, 0.002, 1 / step, dice)
    pixels = np.array(Image.open(tmp_path / "history.png")).astype(int)
    loss, validation = (half.any() for half in np.array_split(pixels[..., 2] - pixels[..., 0] > 100, 2, axis=1))
    assert loss and validation == np.isfinite(dices).any()
