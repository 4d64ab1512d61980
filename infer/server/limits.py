"""What one request, and all of them together, may cost. `docs/serving.md` lists these."""

MAX_REQUESTS = 64  # in hand at once: uploading, waiting or being captioned
MAX_BODY_BYTES = 32_000_000
MAX_UPLOAD_SECONDS = 60
MAX_PIXELS = 64_000_000
MAX_FIELDS = 100  # of a form
MAX_TEXT_CHARACTERS = 1_000  # of `prefix`, and of `ban`
MAX_CONTEXT_CHARACTERS = 20_000  # of all its names and values

# A request may also ask for as much as the server's own setting, if that is more.
MAX_SETTINGS = {
    **dict.fromkeys(["beam", "captions", "groups", "consensus"], 32),
    **dict.fromkeys(["max_words", "min_words", "no_repeat", "no_loop"], 256),
}
