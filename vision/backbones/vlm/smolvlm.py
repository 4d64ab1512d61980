"""SmolVLM and SmolVLM2 (Marafioti et al., 2025), which have the architecture of Idefics3."""

from typing import Any

from torch import Tensor, nn

from .family import Family


class _Tower(nn.Module):
    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.vision, self.connector = whole.model.vision_model, whole.model.connector

    def forward(self, images: Tensor) -> Tensor:
        return self.connector(self.vision(pixel_values=images).last_hidden_state)


SMOLVLM = Family(
    model_types=("idefics3", "smolvlm"),
    tower=_Tower,
    language="model.text_model",
    one_view={"do_image_splitting": False},
    placeholder="<image>",
    around_image=("<fake_token_around_image><global-img>", "<fake_token_around_image>"),
)
