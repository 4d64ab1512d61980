"""A model's chat template, cut into the pieces that go around an image, a prompt and a caption."""

from ...vision.backbones.vlm.checkpoint import VlmCheckpoint
from .families import LANGUAGE_FAMILIES

# Characters that no template uses hold the places of the user's text.
_PROMPT = "\0"
_ANSWER = "\1"


class ChatTemplate:
    def __init__(self, checkpoint: VlmCheckpoint) -> None:
        self.family = LANGUAGE_FAMILIES[checkpoint.model_type]
        self._checkpoint = checkpoint

    def prompt_ids(self, prompt: str) -> tuple[list[int], list[int]]:
        """The tokens before the image's, and those from there to the caption. Markup in `prompt` stays text."""
        opening, before_prompt, after_prompt = self.markup_ids()
        return opening, before_prompt + self.text_ids(prompt) + after_prompt

    def markup_ids(self) -> tuple[list[int], list[int], list[int]]:
        """The tokens before the image's, those between them and the prompt, and those from there to the caption."""
        before_image, _, after_image = self._render().partition(self.family.placeholder)
        before_prompt, _, after_prompt = after_image.partition(_PROMPT)
        opening = self._encode(before_image + self.family.before_image)
        return opening, self._encode(self.family.after_image + before_prompt), self._encode(after_prompt)

    def text_ids(self, text: str) -> list[int]:
        return self._checkpoint.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def answer_markup(self) -> tuple[str, int]:
        """What the template puts in front of an answer, such as a space, and the token that ends one."""
        answered = self._render(answer=_ANSWER).removeprefix(self._render())
        lead, _, ending = answered.partition(_ANSWER)
        return lead, self._encode(ending)[0]

    def _render(self, answer: str | None = None) -> str:
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _PROMPT}]}]
        if answer:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        checkpoint = self._checkpoint
        with checkpoint.source.reading(str(checkpoint.folder)):
            return checkpoint.tokenizer.apply_chat_template(
                messages, chat_template=checkpoint.chat_template, tokenize=False, add_generation_prompt=not answer
            )

    def _encode(self, markup: str) -> list[int]:
        return self._checkpoint.tokenizer.encode(markup, add_special_tokens=False)
