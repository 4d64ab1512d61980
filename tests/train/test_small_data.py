import re

import toys

from cap.train.validation import judge_epoch, trimmed_mean
from cap.trained.log import EpochRecord, Log
from cap.trained.run import Run


def record(phase, epoch, loss, ciders):
    cider = {"val_cider": sum(ciders) / len(ciders), "val_trimmed_cider": trimmed_mean(ciders)}
    return EpochRecord(phase=phase, epoch=epoch, val_loss=loss, **cider)


def test_one_lucky_caption_chooses_no_epoch():
    usual, lucky = [0.3] * 18, [0.1] * 17 + [6.7]
    log = Log([judge_epoch(record("xe", 1, 30, usual), Log(), "loss")])
    assert not judge_epoch(record("xe", 2, 31, lucky), log, "loss").best
    assert not judge_epoch(record("scst", 1, 31, lucky), log, "loss").kept
    assert judge_epoch(record("scst", 1, 31, [0.35] * 18), log, "loss").kept


def test_the_untuned_model_is_judged_as_any_epoch_is():
    log = Log([judge_epoch(record("xe", 0, 30, [0.5] * 18), Log(), "loss")])
    tuned = record("xe", 1, 20, [0.4] * 18)
    assert judge_epoch(tuned, log, "loss").kept
    assert not judge_epoch(tuned, log, "cider").kept
    assert not judge_epoch(record("xe", 1, 31, [0.6] * 18), log, "loss").kept


def test_few_images_get_the_loss_an_interval_and_a_pointer_to_vlm(tiny_store, cap):
    done = cap("train", "nic", "--features", tiny_store, *toys.flags(toys.TRAIN))
    assert Run("runs/nic").config.training.stop_on == "loss"
    assert "--preset vlm" in done.err
    assert len(re.findall(r"CIDEr [\d.]+ \([\d.]+–[\d.]+\)", done.err + done.out)) == 4
