import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ImageOps
from safetensors.torch import load_file

import mobileflower
from mobileflower.data.duplicates.seen import recognised
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.models.classifier import normalised
from mobileflower.models.runs import load_run
from mobileflower.training.hardware import Hardware
from mobileflower.training.partition import partition
from mobileflower.training.plan import make_plan
from mobileflower.training.trainer import Trainer, scored
from tests.support import CLASSES, assert_one_line_error, cli, draw_class_folders, draw_flower

pytestmark = pytest.mark.usefixtures("no_plots")


def weights_of(result):
    return load_file(result.run / "model.safetensors")


def changed_since(file, result):
    before = load_file(file)
    return {
        k
        for k, t in weights_of(result).items()
        if t.is_floating_point() and not torch.equal(t, before[k])
    }


def test_head_recipe_trains_the_head_alone(head_run, tiny):
    assert changed_since(tiny["weights"], head_run) == {"classifier.weight", "classifier.bias"}
    assert head_run.trainable_parameters == (256 + 1) * 3 < head_run.parameters
    assert head_run.held_out.top1 >= 85
    assert {"curves.png", "example.jpg"} <= {file.name for file in head_run.run.iterdir()}


def test_a_moved_run_holds_its_photos_and_gives_the_reported_score(
    head_run, photo_folder, tmp_path
):
    moved = load_run(shutil.copytree(head_run.run, tmp_path / "moved"))
    assert moved.labels == CLASSES
    assert {photo.digest() for photo in moved.calibration.photos} <= moved.trained_on
    assert not {photo.digest() for photo in moved.held_out.photos} & moved.trained_on
    assert sum(
        recognised(open_dataset(photo_folder).everything.photos, moved.trained_on)
    ) == 90 - len(moved.held_out)
    answers = moved.probabilities(load_pixels(moved.held_out.photos, moved.preprocessing))
    top1 = 100 * np.mean(answers.argmax(1) == moved.held_out.labels)
    assert top1 == pytest.approx(head_run.held_out.top1, abs=6)
    for text in (tmp_path / "moved").rglob("*.json"):
        assert str(tmp_path.parent) not in text.read_text()


def test_a_run_exports_and_passes_the_gate(head_run, tmp_path):
    unseen = draw_class_folders(tmp_path / "unseen", 50, first_seed=1000)
    report = mobileflower.export(head_run.run, data=unseen, max_drop=3, out=tmp_path / "out")
    assert report.verdict == "passed", report.summary
    assert (tmp_path / "out/labels.txt").read_text().split() == list(CLASSES)


def test_the_same_seed_gives_the_same_bytes(head_run, photo_folder, tiny, tmp_path):
    options = [word for name, value in tiny.items() for word in (f"--{name}", value)]
    result = cli("train", photo_folder, *options, "--recipe", "head", "-o", tmp_path, "--json")
    assert json.loads(result.stdout)["photos"]["held_out"] == head_run.photos["held_out"]
    for name in ("model.safetensors", "training.json", "run.json", "held_out/00000.jpg"):
        assert (tmp_path / name).read_bytes() == (head_run.run / name).read_bytes()


def test_two_phases_keep_batchnorm_frozen_and_choose_by_loss(photo_folder, tiny, tmp_path):
    result = mobileflower.train(photo_folder, tmp_path, recipe="finetune", epochs=2, **tiny)
    assert list(result.validation) == ["frozen head", "fine-tuned", "equal blend"]
    head, tuned, blend = (scores.log_loss for scores in result.validation.values())
    assert tuned < blend < head
    assert result.chosen == "fine-tuned"
    changed = changed_since(tiny["weights"], result)
    assert "conv_stem.weight" in changed
    assert not [name for name in changed if "bn" in name]


def test_held_out_photos_play_no_part(tiny, tmp_path):
    def trained(name, first_seed):
        draw_class_folders(tmp_path / name / "train", 8)
        draw_class_folders(tmp_path / name / "val", 2, first_seed=first_seed)
        out = tmp_path / f"{name}-run"
        return mobileflower.train(tmp_path / name, out, recipe="full", epochs=2, **tiny)

    one, other = trained("one", 100), trained("other", 200)
    assert one.photos["held_out"] == 6
    assert one.photos["training"] + one.photos["validation"] == 24
    assert one.held_out != other.held_out
    torch.testing.assert_close(weights_of(one), weights_of(other), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", ["distill", "cadnet"])
def test_a_student_with_no_use_for_labels_learns_from_its_teacher(
    recipe, head_run, photo_folder, tiny, tmp_path
):
    result = mobileflower.train(
        photo_folder,
        tmp_path,
        arch=tiny["arch"],
        size=32,
        from_scratch=True,
        recipe=recipe,
        teacher=head_run.run,
        alpha=1,
        epochs=25,
        batch=16,
        learning_rate=5e-3,
    )
    assert result.teacher == tiny["arch"]
    assert result.held_out.top1 >= 80


def test_a_guide_draws_the_students_maps_to_its_own(head_run, photo_folder, tiny, tmp_path):
    options = {"arch": tiny["arch"], "size": 64, "from_scratch": True, "epochs": 8, "batch": 16}
    guide = load_run(head_run.run)
    pixels = load_pixels(guide.held_out.photos, replace(guide.preprocessing, size=64))

    def maps(classifier):
        with torch.no_grad():
            inputs = normalised(torch.tensor(pixels), guide.preprocessing)
            values = classifier.module.forward_features(inputs).movedim(1, -1).flatten(end_dim=2)
        return (values - values.mean(0)) / (values.std(0) + 1e-3)

    def likeness(name, **more):
        result = mobileflower.train(photo_folder, tmp_path / name, recipe="full", **options, **more)
        ours, theirs = (m @ m.T for m in (maps(load_run(result.run)), maps(guide)))
        return torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0)

    assert likeness("guided", guide=head_run.run) > likeness("alone") + 0.05


def test_named_teacher_and_unlabelled_photos(photo_folder, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("mobileflower.training.distilling.teacher._LARGEST_SIZE", 32)
    extra = draw_class_folders(tmp_path / "extra", 4, first_seed=500)
    shutil.copytree(photo_folder / "poppy", extra / "copies")
    teacher = {"teacher": tiny["arch"], "teacher_weights": tiny["weights"]}
    result = mobileflower.train(
        photo_folder, tmp_path / "run", epochs=1, unlabelled=extra, **teacher, **tiny
    )
    assert result.recipe == "distill"
    assert result.photos["unlabelled"] == 12
    assert result.validation["teacher"].top1 > 60
    unlabelled = open_dataset(extra / "buttercup").everything.photos
    assert all(recognised(unlabelled, load_run(result.run).trained_on))


def test_photos_that_the_teacher_saw_are_not_held_out(head_run, photo_folder, tiny, tmp_path):
    result = mobileflower.train(
        photo_folder, tmp_path, teacher=head_run.run, epochs=1, seed=1, **tiny
    )
    kept, seen = load_run(result.run).held_out, load_run(head_run.run).trained_on
    assert 0 < len(kept) < len(partition(photo_folder, None, 1, None).held_out)
    assert not {photo.digest() for photo in kept.photos} & seen


def test_a_trained_model_turns_away_blank_frames_and_keeps_its_own(head_run):
    model = load_run(head_run.run)
    blank = np.stack([np.full((32, 32, 3), value, np.uint8) for value in (0, 128, 255)])
    assert model.ending == "open"
    assert (model.probabilities(blank).sum(1) < 0.5).all()
    assert head_run.held_out.turned_away < 15
    assert head_run.held_out.calibration_error < 0.2


def test_others_are_turned_away_though_they_look_like_the_classes(photo_folder, tiny, tmp_path):
    known = shutil.copytree(photo_folder, tmp_path / "known")
    others = shutil.move(known / "poppy", tmp_path / "others")
    poppies = np.stack([Preprocessing(32).fit(draw_flower(2, 700 + n)) for n in range(30)])

    def turned_away(name, **more):
        result = mobileflower.train(known, tmp_path / name, recipe="head", **tiny, **more)
        assert result.held_out.turned_away <= 20
        return np.mean(load_run(result.run).probabilities(poppies).sum(1) < 0.5)

    assert turned_away("shown", others=others) >= turned_away("not shown") + 0.2


def test_others_that_are_the_classes_own_photos_are_refused(photo_folder, tmp_path):
    result = cli("train", photo_folder, "--others", photo_folder / "poppy", "-o", tmp_path)
    assert_one_line_error(result, 2, "only the classes' own photos")


def test_the_classes_are_shown_with_their_counts(tiny, tmp_path):
    photos = draw_class_folders(tmp_path / "few", 3)
    (photos / "poppy/0.jpg").unlink()
    options = [word for name, value in tiny.items() for word in (f"--{name}", value)]
    result = cli("train", photos, *options, "--recipe", "head", "-o", tmp_path / "run", "--json")
    assert "3 classes: buttercup (3), cornflower (3), poppy (2)." in result.stderr
    assert json.loads(result.stdout)["class_counts"]["poppy"] == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_torch_state_neither_matters_nor_changes(
    mode, head_run, photo_folder, tiny, tmp_path
):
    before = torch.get_rng_state()
    with mode():
        result = mobileflower.train(photo_folder, tmp_path, recipe="head", **tiny)
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), before)
    torch.testing.assert_close(weights_of(result), weights_of(head_run), rtol=0, atol=0)


@pytest.mark.parametrize("rival_is_better", [True, False])
def test_a_model_that_a_quick_head_beats_is_not_kept(rival_is_better, photo_folder, tiny, tmp_path):
    good = make_plan(name="head", **tiny)
    poor = make_plan(tiny["arch"], "full", size=32, from_scratch=True, epochs=1, learning_rate=1e-9)
    plan = replace(poor, rival=good) if rival_is_better else replace(good, rival=poor)
    parts = partition(photo_folder, None, 0, None)
    trainer = Trainer.begin(plan, parts, 0, Hardware(torch.device("cpu")), tmp_path, False, {})
    kept, kept_plan, outcome = trainer.best_of(plan.student(parts.classes, 0), plan)
    assert kept_plan.name == "head"
    assert outcome.chosen.startswith("quick head") == rival_is_better
    assert scored(trainer.probabilities(kept, parts.held_out), parts.held_out).top1 >= 85


def test_held_out_photos_stay_so_when_photos_are_added(photo_folder, tmp_path):
    grown = shutil.copytree(photo_folder, tmp_path / "grown")
    for seed in (900, 901):
        draw_flower(2, seed).save(grown / f"poppy/{seed}.jpg")
    before, after = (partition(folder, None, 0, None) for folder in (photo_folder, grown))
    held, trained = ({p.digest() for p in part.photos} for part in (after.held_out, before.train))
    assert {photo.digest() for photo in before.held_out.photos} <= held
    assert not held & trained


def test_classes_that_mirror_each_other_are_never_mirrored(photo_folder, tmp_path):
    for side in ("left", "right"):
        (tmp_path / side).mkdir()
    for seed in range(12):
        draw_flower(seed, seed).save(tmp_path / f"left/{seed}.png")
        ImageOps.mirror(draw_flower(seed, seed)).save(tmp_path / f"right/{seed}.png")
    assert not partition(tmp_path, None, 0, None).may_mirror
    assert partition(photo_folder, None, 0, None).may_mirror


def test_only_the_default_network_has_a_rival():
    assert make_plan().rival == make_plan("mobilenet_v2", "head")
    assert not any(plan.rival for plan in (make_plan("mobilenet_v2"), make_plan(size=96)))


def test_a_run_is_never_written_over_its_own_inputs(head_run, photo_folder, tiny, tmp_path):
    run = shutil.copytree(head_run.run, tmp_path / "run")
    options = tiny | {"weights": run / "model.safetensors"}
    with pytest.raises(mobileflower.InputError, match=r"model\.safetensors"):
        mobileflower.train(photo_folder, run, overwrite=True, **options)


def test_two_photos_a_class_are_enough(tiny, tmp_path):
    photos = draw_class_folders(tmp_path / "few", 2)
    result = mobileflower.train(photos, tmp_path / "run", recipe="head", split=(1, 0, 0), **tiny)
    assert result.held_out is None
    assert result.history[-1].top1 == 100


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--arch", "mobilenet"], "no architecture 'mobilenet'"),
        (["--arch", "timm:resnet188"], "Try timm:resnet18"),
        (["--arch", "timm:hf-hub:someone/model"], "timm has no classifier"),
        (["--recipe", "best"], "no recipe 'best'"),
        (["--epochs", "0"], "--epochs is 0"),
        (["--learning-rate", "nan"], "--learning-rate is nan"),
        (["--split", "80-20"], "such as 70/10/20"),
        (["--split", "0/50/50"], "Only the last two may be zero"),
        (["--seed", "-1"], "--seed is -1"),
        (["--weights", "absent.pt"], "isn't a file of weights"),
        (["--recipe", "head", "--teacher", "dinov2_small"], "has no teacher"),
        (["--recipe", "head", "--guide", "mobilenet_v2"], "no feature maps to guide"),
        (["--recipe", "head", "--unlabelled", "."], "need a teacher"),
        (["--arch", "timm:test_efficientnet", "--from-scratch", "--teacher", "absent"], "neither"),
    ],
)
def test_bad_options(options, phrase, photo_folder, tmp_path):
    assert_one_line_error(cli("train", photo_folder, *options, "-o", tmp_path / "run"), 2, phrase)
    assert not (tmp_path / "run").exists()


def test_photos_without_classes_are_refused(photo_folder, tmp_path):
    result = cli("train", photo_folder / "poppy", "-o", tmp_path)
    assert_one_line_error(result, 2, "two or more")


def test_an_earlier_run_is_not_overwritten(head_run, photo_folder):
    for options in ([], ["--resume"]):
        result = cli("train", photo_folder, "-o", head_run.run, *options)
        assert_one_line_error(result, 2, "an earlier run", "--overwrite")


def test_a_failed_download_never_becomes_random_weights(photo_folder, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    result = cli("train", photo_folder, "--arch", "shufflenet_v2", "-o", tmp_path)
    assert_one_line_error(result, 3, "--weights")
