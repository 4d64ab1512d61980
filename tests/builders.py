"""Small annotation files, and questions about a data set."""

TEXT = "A dog runs on grass."


def table(names, header="image,caption", rest=""):
    return header + "\n" + "".join(f"{name},{TEXT}{rest}\n" for name in names)


def tokens(names, text=TEXT):
    return "".join(f"{name}#0\t{text}\n" for name in names)


def numbered(count):
    return [f"{index}.jpg" for index in range(count)]


def splits(dataset):
    return {image.file: image.split for image in dataset.images}


def said(dataset, text):
    return any(text in notice for notice in dataset.notices)


def chat(name, *answers):
    """A record of LLaVA's."""
    turns = [(("human", "<image>\nSay what it shows."), ("gpt", answer)) for answer in answers]
    return {"image": name, "conversations": [{"from": who, "value": text} for pair in turns for who, text in pair]}


def task(name, *captions, field="caption"):
    """A record of Label Studio's."""
    results = [{"value": {"text": [caption]}, "from_name": field, "type": "textarea"} for caption in captions]
    return {"id": 1, "data": {"captioning": name}, "annotations": [{"result": [result]} for result in results]}
