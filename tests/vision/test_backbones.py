import json
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from network_checks import CPU, assert_exports, assert_near, assert_repeatable_and_alone, make_image, needs_cuda, run
from PIL import Image
from safetensors.torch import save_file
from seeded_weights import fill_torch_cache, vary_norms
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

from cap.core.errors import CapError
from cap.vision.backbones import classic, estimate_backbone, load_backbone, timm_models
from cap.vision.recorded_network import load_network
from cap.vision.weights import WeightsSource

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture(scope="module", autouse=True)
def torch_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("torch")
    fill_torch_cache(home, ["resnet101", "vgg16"])
    with mock.patch.dict("os.environ", TORCH_HOME=str(home)):
        yield home


def normalised(backbone, image, mean, std):
    return normalize(backbone.prepare(image)[None] / 255, mean, std)


def save_tower(kind, folder):
    """A small seeded model as its publisher would ship it: CLIP and SigLIP with their text towers."""
    torch.manual_seed(0)
    if kind == "registers":
        model = transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**TINY))
    else:
        config = getattr(transformers, f"{kind}Config")(vision_config=TINY, text_config=TEXT)
        model = getattr(transformers, f"{kind}Model")(config)
    model.save_pretrained(folder)
    settings = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.1], "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return getattr(model, "vision_model", model).eval()


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "layer", "usual"),
    [pytest.param("resnet101", "layer4", 448, marks=pytest.mark.slow), ("vgg16", "features.29", 224)],
)
def test_classic_grids_are_torchvisions(name, layer, usual, torch_home, tmp_path):
    backbone, image = load_backbone(name, size=72, **CPU), make_image(0)
    with torch.device("meta"):
        library = models.get_model(name).eval()
    library.load_state_dict(torch.load(next(torch_home.rglob(f"{name}-*"))), assign=True)
    maps = create_feature_extractor(library, [layer])(normalised(backbone, image, *IMAGENET))[layer]
    found = run(backbone, image)
    assert_near(found["grid"], maps.permute(0, 2, 3, 1).flatten(1, 2))
    assert_near(found["global"], maps.mean((2, 3)))
    assert estimate_backbone(name, 72).bytes_per_image == 2 * (found["grid"].numel() + found["global"].numel())
    assert estimate_backbone(name) == estimate_backbone(name, usual, 14)
    assert_repeatable_and_alone(backbone)
    assert_exports(backbone, tmp_path)


@torch.no_grad()
def test_published_timm_grid_is_timms(tmp_path, capfd):
    backbone, image = load_backbone("timm:resnet18.a1_in1k", size=96, **CPU), make_image(0)
    assert capfd.readouterr().out == ""
    library = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    maps = library.forward_features(normalised(backbone, image, *IMAGENET))
    assert_near(run(backbone, image)["grid"], maps.permute(0, 2, 3, 1).flatten(1, 2))
    assert backbone.licence == "apache-2.0"
    assert_exports(backbone, tmp_path)


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("test_vit.r160_in1k", 64, {"img_size": 64}),
        ("test_convnext.r160_in1k", 64, {}),
        ("test_mambaout", 64, {}),  # channels last
    ],
)
def test_timm_layouts(name, size, options, tmp_path):
    torch.manual_seed(0)
    state = vary_norms(timm.create_model(name)).state_dict()
    torch.save(state, tmp_path / "seeded.pth")
    library = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": state}, **options).eval()
    backbone = load_backbone(f"timm:{name}", weights=tmp_path / "seeded.pth", size=size, **CPU)
    pixels = normalised(backbone, make_image(0), library.pretrained_cfg["mean"], library.pretrained_cfg["std"])
    maps = library.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)[0]
    grid = run(backbone, make_image(0))["grid"]
    assert_near(grid, maps.permute(0, 2, 3, 1).flatten(1, 2))
    assert estimate_backbone(f"timm:{name}", size).bytes_per_image == 2 * (grid.numel() + grid.shape[2])
    assert_exports(backbone, tmp_path / "export")


@torch.no_grad()
def test_published_dinov2_pools_its_patch_tokens(capfd):
    name, image = "hf:facebook/dinov2-small", make_image(0)
    backbone = load_backbone(name, size=56, grid=2, **CPU)
    assert capfd.readouterr().out == ""
    tokens = transformers.AutoModel.from_pretrained(name[3:])(normalised(backbone, image, *IMAGENET))[0]
    expected = tokens[0, 1:].view(2, 2, 2, 2, 384).mean((1, 3)).view(1, 4, 384)
    assert_near(run(backbone, image)["grid"], expected)
    assert_near(run(load_backbone(name, size=56, grid=2, **CPU | {"precision": "bf16"}), image)["grid"], expected, 0.1)
    assert estimate_backbone(name, 56, 2).bytes_per_image == 2 * 5 * 384


@torch.no_grad()
@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize(("kind", "prefix"), [("CLIP", 1), ("Siglip", 0), ("registers", 5)])
def test_towers_drop_their_prefix_tokens(kind, prefix, size, tmp_path):
    library, image = save_tower(kind, tmp_path), make_image(0)
    backbone = load_backbone("hf:some/tower", weights=tmp_path, size=size, **CPU)
    options = {} if kind == "registers" else {"interpolate_pos_encoding": True}
    tokens = library(normalised(backbone, image, [0.4, 0.5, 0.6], [0.3, 0.2, 0.1]), **options).last_hidden_state
    assert_near(run(backbone, image)["grid"], tokens[:, prefix:])
    assert backbone.provenance.cells == ((size or 32) // 8) ** 2
    assert_repeatable_and_alone(backbone)
    assert_exports(backbone, tmp_path / "export")


@torch.no_grad()
@pytest.mark.parametrize("kind", ["CLIP", "Siglip", "registers"])
def test_the_pooled_embedding_is_the_librarys_and_only_when_asked(kind, tmp_path):
    library, image = save_tower(kind, tmp_path), make_image(0)
    pooled, mean = (load_backbone("hf:some/tower", weights=tmp_path, grid=2, pooled=x, **CPU) for x in (True, False))
    expected = library(normalised(pooled, image, [0.4, 0.5, 0.6], [0.3, 0.2, 0.1])).pooler_output
    assert_near(run(pooled, image)["global"], expected)
    assert_near(pooled.plain()(pooled.prepare(image)[None])["global"], expected)
    assert_near(run(mean, image)["global"], run(pooled, image)["grid"].mean(1))
    assert pooled.provenance.to_json() == mean.provenance.to_json() | {"global": "pooled"} != mean.provenance.to_json()
    assert_exports(pooled, tmp_path / "export")


def test_siglip_opens_under_the_names_that_earlier_exports_and_tuned_runs_hold(tmp_path):
    library = save_tower("Siglip", tmp_path)
    published = load_backbone("hf:some/tower", weights=tmp_path, **CPU)
    assert published.trainable().body.tower.state_dict().keys() == library.state_dict().keys()
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "siglip_vision_model", **TINY}))
    save_file(library.state_dict(), tmp_path / "model.safetensors")
    assert load_backbone("hf:some/tower", weights=tmp_path, **CPU).provenance == published.provenance


def test_a_tower_takes_its_own_size_though_patches_do_not_fill_it(tmp_path):
    with mock.patch.dict(TINY, patch_size=14):  # as so400m has 384 pixels in patches of 14
        save_tower("Siglip", tmp_path)
    assert run(load_backbone("hf:some/tower", weights=tmp_path, **CPU), make_image(0))["grid"].shape == (1, 4, 32)
    with pytest.raises(CapError, match="multiple of 14"):
        load_backbone("hf:some/tower", weights=tmp_path, size=48, **CPU)
    with mock.patch("timm.create_model", partial(timm.create_model, depth=1)):
        assert estimate_backbone("timm:vit_so400m_patch14_siglip_384").bytes_per_image == 2 * (27 * 27 + 1) * 1152


def test_timms_names_for_the_papers_backbones_are_taken(torch_home, tmp_path):
    with torch.device("meta"):
        names = timm.create_model("vgg16").state_dict()
        assert timm.create_model("resnet101").state_dict().keys() == models.resnet101().state_dict().keys()
    state = torch.load(next(torch_home.rglob("vgg16-*")))
    torch.save({key: state.get(key, torch.zeros(1)) for key in names}, tmp_path / "timm.pth")
    body = classic.load("vgg16", WeightsSource("vgg16", tmp_path / "timm.pth"), None).body
    assert torch.equal(body.features[28].weight, state["features.28.weight"])


@torch.no_grad()
def test_quickgelu_weights_get_quickgelu_and_old_runs_keep_their_features(tmp_path):
    small = partial(timm.create_model, depth=1, embed_dim=24)
    library, name = small("vit_base_patch32_clip_quickgelu_224").eval(), "timm:vit_base_patch32_clip_224.openai"
    library.blocks[0].mlp.fc1.weight.mul_(20)
    torch.save(library.state_dict(), weights := tmp_path / "clip.pth")
    with mock.patch("timm.create_model", small):
        right, old = (load_backbone(name, weights=weights, architecture=given, **CPU) for given in (None, name[5:]))
        for backbone in (right, old):
            assert_exports(backbone, tmp_path / "export")
    details = right.provenance.details
    expected = library.forward_features(normalised(right, make_image(0), details["mean"], details["std"]))[:, 1:]
    assert_near(run(right, make_image(0))["grid"], expected, 1e-5)
    assert not torch.allclose(run(old, make_image(0))["grid"], expected, atol=1e-4)
    assert "architecture" not in old.provenance.details


def test_every_quickgelu_name_exists():
    corrected = {name: timm_models.true_architecture(name) for name in timm.list_pretrained("*clip*")}
    changed = {true for name, true in corrected.items() if true != name}
    assert changed == set(timm.list_pretrained("*quickgelu*"))
    assert corrected["vit_base_patch32_clip_224.laion2b"] == "vit_base_patch32_clip_224.laion2b"


@pytest.mark.parametrize(
    ("recorded", "flags", "used"),
    [("bf16", [], "fp32"), ("fp16", [], "fp32"), ("int8", [], "fp32"), ("int8", ["avx2"], "int8")],
)
def test_a_precision_follows_its_run_only_to_hardware_that_has_it(recorded, flags, used, tmp_path):
    save_tower("Siglip", tmp_path)
    with (
        mock.patch("cap.core.device.processor_flags", lambda: frozenset(flags)),
        mock.patch("cap.native.int8.processor_flags", lambda: frozenset(flags)),
    ):
        expected = load_backbone("hf:some/tower", weights=tmp_path, **CPU | {"precision": used})
        provenance = replace(expected.provenance, precision=recorded)
        network = load_network(provenance, weights=tmp_path, device=CPU["device"])
    assert network.provenance == provenance
    assert torch.equal(run(network, make_image(0))["grid"], run(expected, make_image(0))["grid"])


@pytest.mark.slow
def test_published_siglip_in_int8_is_near_float32(real_data):
    images = [Image.open(path).convert("RGB") for path in sorted((real_data / "flickr8k/images").iterdir())[:4]]
    name = "hf:google/siglip2-base-patch16-224"
    exact, rough = (
        run(load_backbone(name, pooled=True, **CPU | {"precision": each}), *images) for each in ("fp32", "int8")
    )
    for array in ("grid", "global"):
        assert torch.cosine_similarity(exact[array], rough[array], dim=-1).mean() > 0.98


@pytest.mark.parametrize("name", ["timm:resnet18.a1_in1k", "vgg16", "hf:some/tower"])
def test_trainable_copy_equals_extraction_and_leaves_it_alone(name, tmp_path):
    save_tower("CLIP", tmp_path)
    backbone = load_backbone(name, weights=tmp_path if name.startswith("hf:") else None, size=96, grid=2, **CPU)
    pixels, tuned = backbone.prepare(make_image(0))[None], backbone.trainable()
    grid = tuned(pixels)
    assert_near(run(backbone, make_image(0))["grid"], grid)
    F.mse_loss(grid, torch.ones_like(grid)).backward()
    torch.optim.SGD(tuned.parameters(), lr=0.01).step()
    assert not torch.equal(tuned(pixels), grid)
    fresh = backbone.trainable()
    assert torch.equal(fresh(pixels), grid)
    fresh.load_state_dict(tuned.state_dict())
    assert torch.equal(fresh(pixels), tuned(pixels))


def test_prepare_squashes_and_never_crops():
    image = Image.new("RGB", (640, 64))
    image.paste((255, 0, 0), (0, 0, 40, 64))
    image.paste((0, 0, 255), (600, 0, 640, 64))
    pixels = load_backbone("vgg16", size=32, **CPU).prepare(image)
    assert (pixels.shape, pixels.dtype) == ((3, 32, 32), torch.uint8)
    assert (pixels[:, 0, 0].tolist(), pixels[:, 0, -1].tolist()) == ([255, 0, 0], [0, 0, 255])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("resnet50",), "Choose from resnet101, vgg16, timm:NAME, hf:REPO"),
        (("timm:",), "unknown"),
        (("timm:resnet18.a1_in1",), r"Did you mean resnet18\.a1_in1k"),
        (("hf:/some/folder",), "not a repository's name"),
        (("vgg16", 5000), "--image-size 5000"),
        (("vgg16", None, 0), "--grid 0"),
        (("vgg16", None, 15), "only 14×14"),
        (("hf:facebook/dinov2-small", 256), "multiple of 14, such as 252"),
        (("timm:test_vit", 100), "multiple of 16"),
    ],
)
def test_bad_settings_are_refused_early(arguments, message):
    with pytest.raises(CapError, match=message):
        estimate_backbone(*arguments)


def test_an_unknown_repository_gets_a_guess():
    assert not estimate_backbone("hf:some/tower").exact


@needs_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", ["resnet101", "vgg16", "hf:some/tower"])
def test_cuda_agrees_with_the_cpu(name, precision, tmp_path):
    save_tower("CLIP", tmp_path)
    settings = {"weights": tmp_path if name.startswith("hf:") else None, "size": 96, "grid": 2}
    backbone = load_backbone(name, **settings, device=torch.device("cuda"), precision=precision)
    expected = run(load_backbone(name, **settings, **CPU), make_image(0))["grid"]
    assert_near(run(backbone, make_image(0))["grid"], expected, 0.05)
    assert_near(backbone.trainable()(backbone.prepare(make_image(0))[None].cuda()).cpu(), expected, 0.01)
    assert torch.equal(run(backbone, make_image(0))["grid"], run(backbone, make_image(0))["grid"])
