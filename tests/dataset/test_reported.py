"""Kinds of public files that were once misread or passed over. The images are empty files."""

import json

import pytest
from builders import chat, said, splits, task

from cap.core.errors import CapError, shell_command
from cap.core.files import digest
from cap.dataset import ReadSettings
from cap.dataset.dataset import find_dataset

STEMS = [f"p_{index}" for index in range(6)]
CAPTION = {stem: f"A red mug, the {word} one." for stem, word in zip(STEMS, "abcdef", strict=True)}
SPLIT = dict(zip(STEMS, ["train"] * 4 + ["val", "test"], strict=True))
CAPTIONS = {f"images/{stem}.jpg": (CAPTION[stem],) for stem in STEMS}
SPLITS = {f"images/{stem}.jpg": SPLIT[stem] for stem in STEMS}


def lines(pattern, stems=STEMS):
    return "".join(pattern.format(s=stem, c=CAPTION[stem], n=stem[-1], split=SPLIT[stem]) + "\n" for stem in stems)


def by_split(build):
    return {split: build([stem for stem in STEMS if SPLIT[stem] == split]) for split in ("train", "val", "test")}


def by_class(build):
    return {"train": build(STEMS[:3]), "bus": build(STEMS[3:])}


TABLE = {"captions.csv": "image,caption\n" + lines("{s}.jpg,{c}")}


@pytest.fixture
def read(make):
    return lambda files, **flags: find_dataset(make(files, *CAPTIONS), ReadSettings(**flags))


def captions(dataset):
    return {image.file: image.captions for image in dataset.images}


SHAPES = {
    "lines without extensions": lines("{s} {c}"),
    "a table without extensions or header": lines("{s}\t{c}"),
    "tokens with a language": lines("{s}.jpg#en#0 {c}"),
    "keyed by stem": {stem: [CAPTION[stem]] for stem in STEMS},
    "keyed by stem, to objects": {stem: [{"caption": CAPTION[stem]}] for stem in STEMS},
    "keyed by stem, wrapped": {"version": "1", "captions": CAPTION},
    "keyed by id": {stem[-1]: {"image": f"{stem}.jpg", "caption": CAPTION[stem]} for stem in STEMS},
    "keyed by class": by_class(lambda stems: [{"filename": f"{stem}.jpg", "raw": CAPTION[stem]} for stem in stems]),
    "keyed by class and stem": by_class(lambda stems: {stem: CAPTION[stem] for stem in stems}),
    "pandas' columns": {"image": {s[-1]: f"{s}.jpg" for s in STEMS}, "text": {s[-1]: CAPTION[s] for s in STEMS}},
    "pairs": [[f"{stem}.jpg", CAPTION[stem]] for stem in STEMS],
    "llava": [chat(f"{stem}.jpg", CAPTION[stem]) for stem in STEMS],
    "chat messages": lines(
        '{{"images": ["{s}.jpg"], "messages": [{{"role": "user", "content": [{{"type": "image"}}]}}, '
        '{{"role": "assistant", "content": [{{"type": "text", "text": "{c}"}}]}}]}}'
    ),
    "label studio": [task(f"/data/upload/1/a1b2c3d4-{stem}.jpg", CAPTION[stem]) for stem in STEMS],
    "label studio's table": "id,caption,captioning\n" + lines('{n},"{c}",/data/upload/1/a1b2c3d{n}-{s}.jpg'),
    "label studio's local files": "image,caption\n" + lines("/data/local-files/?d=images%2F{s}.jpg,{c}"),
}


@pytest.mark.parametrize("content", SHAPES.values(), ids=SHAPES)
def test_each_shape_gives_every_image_its_caption(read, content):
    dataset = read({"notes.txt": content, "README.txt": "These are some images of mugs.\n"})
    assert captions(dataset) == CAPTIONS
    assert said(dataset, "Passed over README.txt")


SPLIT_FILES = {
    **{
        line: {f"splits/{split}_images.txt": text for split, text in by_split(lambda s, x=line: lines(x, s)).items()}
        for line in ("{s}.jpg {n}", "{n} {s}.jpg", "{s} {n}", "{n},{s}", "data/images/{s}.jpg\tmug")
    },
    "labels": {f"{name}.txt": text for name, text in by_split(lambda s: lines("{s}.jpg tea mug", s)).items()},
    "objects": {f"{name}.json": rows for name, rows in by_split(lambda s: [{"image": x} for x in s]).items()},
    "one object": {"splits.json": by_split(list)},
    "one table": {"folds.csv": "image,split\n" + lines("{s}.jpg,{split}")},
    "one list": {"splits.txt": lines("{s}.jpg {split}")},
}


@pytest.mark.parametrize("files", SPLIT_FILES.values(), ids=SPLIT_FILES)
def test_a_published_split_is_kept(read, files):
    dataset = read(TABLE | files)
    assert (splits(dataset), captions(dataset)) == (SPLITS, CAPTIONS)


def test_reports_keyed_by_split(read):
    reports = by_split(lambda stems: [{"id": s, "findings": CAPTION[s], "image_path": [f"{s}.jpg"]} for s in stems])
    with pytest.raises(CapError, match=r"--caption-column: .*findings"):
        read({"annotation.json": reports})
    dataset = read({"annotation.json": reports | {"extra": reports["val"]}}, caption_column="findings")
    assert (splits(dataset), captions(dataset)) == (SPLITS, CAPTIONS)
    assert said(dataset, "passed over the keys extra")


def test_views_of_one_thing_share_its_caption_and_a_group(make):
    rows = [{"report": "The lungs are clear.", "image_path": [f"{n}/0.png", f"{n}/1.png"]} for n in range(60)]
    dataset = find_dataset(make({"a.json": rows}), need_images=False)
    assert len(dataset.images) == 120
    assert len({(image.file.split("/")[0], image.group) for image in dataset.images if image.group}) == 60


def test_classes_that_use_the_same_names_are_folders(make):
    classes = {name: [{"filename": "1.jpg", "caption": f"A {name}."}] for name in ("cat", "dog")}
    dataset = find_dataset(make({"a.json": classes}, "cat/1.jpg", "dog/1.jpg"))
    assert captions(dataset) == {"cat/1.jpg": ("A cat.",), "dog/1.jpg": ("A dog.",)}


@pytest.mark.parametrize(
    "cell",
    [
        '[\'A mug.\'\n ""It\'s red.""]',
        "array(['A mug.', 'It\\'s red.'], dtype=object)",
        "[np.str_('A mug.'), np.str_('It\\'s red.')]",
        '{""text"": [""A mug."", ""It\'s red.""]}',
    ],
)
def test_a_printed_list_is_several_captions(read, cell):
    assert read({"a.csv": f'filename,captions\np_0.jpg,"{cell}"\n'}).images[0].captions == ("A mug.", "It's red.")


@pytest.mark.parametrize(("asks", "answers"), [("prompt", "answer"), ("prompt", "reply"), ("text", "reply")])
def test_an_instruction_is_not_taken_for_the_caption(read, asks, answers):
    rows = [{"image": f"{stem}.jpg", asks: "Say what it shows.", answers: CAPTION[stem]} for stem in STEMS]
    files = {"data.jsonl": "\n".join(map(json.dumps, rows))}
    with pytest.raises(CapError, match=f"--caption-column: {asks}, {answers}"):
        read(files)
    assert captions(read(files, caption_column=answers)) == CAPTIONS
    assert said(read(files, caption_column=asks), '6 of 6 images have one and the same caption, "Say what it shows."')


def test_only_a_named_column_gives_a_split(read):
    files = {"a.tsv": lines("{s}.jpg\t{c}\t{split}")}
    assert said(read(files), shell_command("--split-column", "column 3"))
    assert splits(read(files, split_column="column 3")) == SPLITS


def test_only_the_official_lists_are_karpathys_split(read, monkeypatch):
    texts = by_split(lambda stems: lines("{s}.jpg", stems))
    files = TABLE | {f"Flickr_8k.{split}Images.txt": text for split, text in texts.items()}
    assert not read(files).karpathy
    monkeypatch.setattr("cap.dataset.splits._FLICKR8K_LISTS", {digest(text.split()) for text in texts.values()})
    assert read(files).karpathy
    assert not read(files | {"Flickr_8k.trainImages.txt": "p_0.jpg"}).karpathy


def test_several_languages_or_fields_need_a_choice(read):
    files = {"a.txt": lines("{s}.jpg#de#0 Ein roter Becher.\n{s}.jpg#en#0 {c}")}
    with pytest.raises(CapError, match="--caption-column: de, en"):
        read(files)
    assert captions(read(files, caption_column="en")) == CAPTIONS
    tasks = [task(f"{stem}.jpg", CAPTION[stem], field="long") for stem in STEMS] + [task("p_0.jpg", "Mug", field="tag")]
    with pytest.raises(CapError, match="--caption-column: long, tag"):
        read({"a.txt": tasks})
    assert captions(read({"a.txt": tasks}, caption_column="long")) == CAPTIONS


def test_what_a_conversation_or_an_export_holds_besides_is_counted(read):
    chats = [chat("p_0.jpg", "A mug.", "It is red."), chat(None, "Two and two."), chat(["p_1.jpg", "p_2.jpg"], "Both.")]
    dataset = read({"a.json": chats})
    assert captions(dataset) == {"images/p_0.jpg": ("A mug.",)}
    assert said(dataset, "1 later one")
    assert said(dataset, "2 conversations about no image, or about several")
    skipped = task("p_0.jpg", "A mug.", "A draft.")
    skipped["annotations"][1]["was_cancelled"] = True
    assert captions(read({"a.json": [skipped]})) == {"images/p_0.jpg": ("A mug.",)}


def test_uploads_match_originals_unless_two_share_a_name(make):
    rows = "image,caption\n/data/upload/1/0000000a-my_cat_1.jpg,A cat.\n"
    rows += "/data/upload/1/0000000b-dog.jpg,One dog.\n/data/upload/1/0000000c-dog.jpg,Another dog.\n"
    dataset = find_dataset(make({"a.csv": rows}, "my cat (1).jpg", "dog.jpg"))
    assert (captions(dataset), len(dataset.skipped)) == ({"my cat (1).jpg": ("A cat.",)}, 2)


def test_a_repeated_key_loses_no_caption_in_silence(read):
    with pytest.raises(CapError, match=r"p_0\.jpg twice"):
        read({"a.json": '{"p_0.jpg": "A red mug.", "p_0.jpg": "A mug of tea."}'})


def test_the_account_names_file_columns_encoding_split_samples_and_the_rest(read):
    files = {"a.csv": ("Photo;Text;Note;Split\n" + lines("{s}.jpg;{c};Taken at home;{split}")).encode("utf-16")}
    files |= {"old.xls": b"\xd0\xcf\x11\xe0\0\1", "a.csv.bak": TABLE["captions.csv"]}
    assert [notice for notice in read(files).notices if not notice.startswith("Split")] == [
        'Captions: a.csv (a table; UTF-16; names from "Photo"; captions from "Text"; '
        'not "Note", which --caption-column could choose).',
        'Sample: images/p_0.jpg: "A red mug, the a one."',
        'Sample: images/p_5.jpg: "A red mug, the f one."',
        "Passed over a.csv.bak: the captions in a.csv come first. --annotations chooses otherwise.",
        "Passed over old.xls: not in a format that is read. Unpack it, or save it as CSV.",
    ]


def test_split_lists_that_annotations_leaves_out_are_named(make):
    folder = make(TABLE, {"train.txt": "p_0.jpg"}, *CAPTIONS)
    assert said(find_dataset(folder, annotations=[folder / "captions.csv"]), "Passed over train.txt: --annotations")


def turns(stem, question):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": CAPTION[stem]}]


CONVERSATIONS = {
    "OpenAI": lambda s: {
        "messages": turns(s, [{"type": "image_url", "image_url": {"url": f"https://x.org/{s}.jpg?v=1"}}])
    },
    "Qwen-VL": lambda s: {"id": s, "conversations": turns(s, f"Picture 1: <img>{s}.jpg</img>\nDescribe it.")},
    "Qwen2-VL": lambda s: {"messages": turns(s, [{"type": "image", "image": f"file:///data/{s}.jpg"}])},
    "TRL": lambda s: {"images": [f"{s}.jpg"], "prompt": turns(s, "Say.")[:1], "completion": turns(s, "")[1:]},
    "preferences": lambda s: {
        "image": f"{s}.jpg",
        "rejected": [{"role": "assistant", "content": "A wrong answer."}],
        "chosen": turns(s, "Say."),
    },
    "Gemini": lambda s: {
        "contents": [
            {"role": "user", "parts": [{"fileData": {"fileUri": f"gs://b/{s}.jpg"}}, {"text": "Say."}]},
            {"role": "model", "parts": [{"text": CAPTION[s]}]},
        ]
    },
    "The Cauldron": lambda s: {"images": [f"{s}.jpg"], "texts": [{"user": "Say.", "assistant": CAPTION[s]}]},
}


@pytest.mark.parametrize("write", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_conversation_in_any_spelling(read, write):
    files = by_split(lambda stems: "\n".join(json.dumps(write(stem)) for stem in stems))
    dataset = read({f"{split}.jsonl": text for split, text in files.items()})
    assert (splits(dataset), captions(dataset)) == (SPLITS, CAPTIONS)


def test_an_image_inside_a_conversation_is_refused_by_name(read):
    shown = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    with pytest.raises(CapError, match="base64"):
        read({"train.jsonl": {"messages": turns("p_0", shown)}})


def test_every_flag_reaches_a_nested_key(read):
    rows = [
        {"doc": {"pic": f"{s}.jpg", "fold": SPLIT[s], "shop": {"sku": s}}, "out": [{"en": CAPTION[s]}]} for s in STEMS
    ]
    flags = {"image_column": "doc.pic", "caption_column": "out.en", "split_column": "doc.fold"}
    dataset = read({"a.json": {"rows": rows}}, **flags, group_column="doc.shop.sku")
    assert (splits(dataset), captions(dataset)) == (SPLITS, CAPTIONS)
    assert [image.group for image in dataset.images] == STEMS


@pytest.mark.parametrize("cell", [["a", "red", "mug", "."], [["a", "red", "mug", "."]], "['a', 'red', 'mug', '.']"])
def test_a_list_of_words_is_one_caption(read, cell):
    dataset = read(
        {"a.json": [{"image": "p_0.jpg", "caption": cell}, {"image": "p_1.jpg", "caption": ["红色的杯子", "一个杯子"]}]}
    )
    assert [image.captions for image in dataset.images] == [("a red mug .",), ("红色的杯子", "一个杯子")]
    assert said(dataset, "joined the words of 1 caption")


@pytest.mark.parametrize("separator", [", ", ",", "|", " ", "\n"])
def test_a_shops_export(read, separator):
    def gallery(*numbers):
        return separator.join(f"https://cdn.example.org/p_{number}.jpg?v=17" for number in numbers)

    rows = ["Handle,Images,Alt copy", "kite,,A kite without a picture.", f'mug,"{gallery(0, 1, 2)}",A red mug here.']
    rows += [f'cup,"{gallery(3, 2)}",A red cup here.', f"pot,{gallery(4)},A tea pot here."]
    dataset = read({"products.csv": "\n".join(rows)})
    assert [len(image.captions) for image in dataset.images] == [1, 1, 2, 1, 1]
    assert len({image.group for image in dataset.images[:4]} - {None}) == 1
    assert said(dataset, "left out 1 row without an image (line 2)")


def test_other_splits_are_left_out_but_a_misspelt_one_stops(read):
    rows = "image,caption,split\n" + lines("{s}.jpg,A red mug.,{split}")
    dataset = read({"a.csv": rows.replace(",test", ",qual_test")})
    assert splits(dataset) == {file: split for file, split in SPLITS.items() if split != "test"}
    assert said(dataset, "other than train, val and test: qual_test")
    with pytest.raises(CapError, match="unknown split 'tset'"):
        read({"a.csv": rows.replace(",test", ",tset")})


@pytest.mark.parametrize("name", ["shop2k{}.txt", "mugs{}.txt", "{}list01.txt"])
def test_a_split_glued_into_a_lists_name(read, name):
    lists = {name.format(split): text for split, text in by_split(lambda stems: lines("{s}", stems)).items()}
    assert splits(read(TABLE | lists | {"latest.txt": "p_0.jpg"})) == SPLITS


def test_marker_words_are_removed_and_said(read):
    dataset = read({"a.txt": lines("{s} startseq {c} endseq")})
    assert captions(dataset) == CAPTIONS
    assert said(dataset, "removed the markers startseq, endseq from 6 captions")
