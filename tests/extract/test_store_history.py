"""Random histories of a store. After each step no image has changed its split, and no correction is lost."""

import random
from dataclasses import dataclass
from pathlib import Path

import pytest
from batches import caption, make_store, picture, write_table

from cap.extract import add, extract

GUESSED = "A model guessed this caption."


@dataclass
class Photo:
    number: int
    folder: str
    name: str
    listed: str | None  # its caption in its folder's own table
    expected: str | None  # what a person last said
    present: bool = True
    split: str | None = None


class Owner:
    """Changes files as an owner would, and keeps its own account of what the store should say."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.steps = 0
        self.photos = [Photo(n, "photos", f"{n}.png", caption(n), caption(n)) for n in range(14)]
        self.home = "photos"
        for photo in self.photos:
            self.save(photo)
        self.write_table()
        self.store = make_store("photos", shard_size=64)

    def path(self, photo):
        return Path(self.home if photo.folder == "photos" else photo.folder, photo.name)

    def save(self, photo, side=64):
        self.path(photo).parent.mkdir(parents=True, exist_ok=True)
        picture(photo.number).resize((side, side)).save(self.path(photo), format="PNG")

    def own(self, present=True):
        return [photo for photo in self.photos if photo.folder == "photos" and photo.present == present]

    def write_table(self):
        rows = [{"image": photo.name, "caption": photo.listed} for photo in self.own()]
        self.random.shuffle(rows)
        write_table(Path(self.home, "captions.csv"), rows)

    def extract(self, **flags):
        self.write_table()
        self.store = extract(self.home, out="s.h5", **flags)

    def review(self, photos):
        rows = []
        for photo in photos:
            status = self.random.choice(["edited", "edited", "unchecked", "removed"])
            text = {"edited": f"Corrected in step {self.steps}.", "unchecked": GUESSED, "removed": ""}[status]
            if status != "unchecked":
                photo.expected = text or None
            rows.append({"image": photo.name, "caption": text, "status": status})
        file = write_table(f"reviewed-{self.random.randrange(2) or self.steps}.csv", rows)
        folder = self.home if photos[0].folder == "photos" else photos[0].folder
        self.store = add("s.h5", folder, annotations=[file], machine_captions=self.random.random() < 0.5)

    def add_batch(self):
        batch = [Photo(len(self.photos) + n, f"batch-{self.steps}", f"{n}.png", None, None) for n in range(4)]
        self.photos += batch
        for photo in batch:
            self.save(photo)
        self.review(batch[:3])

    def correct(self):
        folder = self.random.choice([photo.folder for photo in self.photos])
        self.review(self.random.sample([photo for photo in self.photos if photo.folder == folder and photo.present], 2))

    def grow(self):
        number = len(self.photos)
        self.photos.append(Photo(number, "photos", f"{number}.png", caption(number), caption(number)))
        self.save(self.photos[-1])
        self.extract()

    def edit_original(self):
        photo = self.random.choice(self.own())
        photo.listed = photo.expected = f"Changed in the original in step {self.steps}."
        self.extract()

    def rename(self):
        for photo in self.random.sample(self.own(), 3):
            old = self.path(photo)
            photo.name = f"part-{self.steps}/{self.random.randrange(10**6)}.png"
            self.path(photo).parent.mkdir(exist_ok=True)
            old.rename(self.path(photo))
        self.extract()

    def swap_names(self):
        first, second = self.random.sample(self.own(), 2)
        contents = {photo.number: self.path(photo).read_bytes() for photo in (first, second)}
        first.name, second.name = second.name, first.name
        for photo in (first, second):
            self.path(photo).write_bytes(contents[photo.number])
        self.extract()

    def move(self):
        self.home = str(Path(self.home).rename(f"moved-{self.steps}"))
        if self.random.random() < 0.5:  # the store first hears of the move from `cap add`
            self.review(self.random.sample(self.own(), 2))
        self.extract()

    def resave(self):
        for photo in self.random.sample(self.own(), 3):
            self.save(photo, self.random.randrange(56, 99))
        self.extract()

    def remove(self):
        photo = self.random.choice(self.own())
        self.path(photo).unlink()
        photo.present = False
        self.extract()

    def bring_back(self):
        for photo in self.own(present=False):
            photo.name = f"back-{self.steps}-{photo.number}.png"
            photo.present = True
            self.save(photo, self.random.choice([64, 80]))
        self.extract()

    def change_flags(self):
        flags = {"val_share": self.random.random() / 3, "test_share": self.random.random() / 3, "uncaptioned": True}
        self.extract(**dict(self.random.sample(sorted(flags.items()), 2)))

    def check(self):
        store = self.store
        rows = {store.image_path(row): row for row in range(len(store))}
        present = [photo for photo in self.photos if photo.present]
        assert len(store) == len(set(store.index.ids)) == len(present)
        for photo in present:
            row = rows[self.path(photo).absolute()]
            split = store.index.splits[row]
            if split == "unlabelled":
                assert photo.split in (None, "train")
            else:
                photo.split = photo.split or split
                assert split == photo.split
            if photo.expected:
                assert store.captions(row) == [photo.expected]
            else:
                assert store.captions(row) == ([GUESSED] if split == "train" else [])


STEPS = "add_batch correct correct grow edit_original rename swap_names move resave remove bring_back change_flags"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_no_history_moves_an_image_loses_a_correction_or_scores_against_a_model(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner = Owner(seed)
    owner.check()
    for step in owner.random.choices(STEPS.split(), k=30):
        print(step)
        owner.steps += 1
        getattr(owner, step)()
        owner.check()
