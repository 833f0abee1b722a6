"""Small models of transformers and timm with random weights, saved as their libraries save them."""

import json

import timm
import torch
import transformers

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "patch_size": 8,
    "image_size": 32,
}
CONFIGS = {
    "dinov2": lambda: transformers.Dinov2Config(**SMALL),
    "vit": lambda: transformers.ViTConfig(**SMALL, intermediate_size=32),
    "resnet": lambda: transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]),
    "convnext": lambda: transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 2]),
}
MEAN, STD = [0.4, 0.5, 0.6], [0.3, 0.25, 0.2]


def saved(kind, folder):
    torch.manual_seed(0)
    if kind.startswith("test_"):
        model = timm.create_model(kind, pretrained_cfg_overlay={"mean": MEAN, "std": STD})
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    else:
        transformers.AutoModelForImageClassification.from_config(CONFIGS[kind]()).save_pretrained(folder)
        processor = transformers.ViTImageProcessor if kind == "vit" else transformers.BitImageProcessor
        processor(image_mean=MEAN, image_std=STD).save_pretrained(folder)
    return str(folder)


def plain_probabilities(folder, picture):
    """As a program without thawtune gets them."""
    if "architecture" in json.loads((folder / "config.json").read_text()):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model.pretrained_cfg["label_names"], model(prepare(picture)[None]).softmax(1)[0]
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
    return list(model.config.id2label.values()), model(**inputs).logits.softmax(1)[0]
