"""Classifies a photograph with a pretrained ResNet-18, in onnxc and in ONNX Runtime.

    pip install timm onnx onnxscript onnxruntime
    python examples/resnet18.py cat.jpg build/resnet18 --precision f16

The first run downloads timm/resnet18.a1_in1k and exports it into the folder. Further flags go to
the compiler. The exit status is 1 unless both give the same five classes, in the same order.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image

NAME = "resnet18.a1_in1k"


def export(path: Path) -> None:
    model = timm.create_model(NAME, pretrained=True).eval()
    torch.onnx.export(
        model, (torch.zeros(1, 3, 224, 224),), path, input_names=["image"], verbose=False
    )


def prepare(photograph: Path) -> np.ndarray:
    settings = timm.data.resolve_data_config(timm.get_pretrained_cfg(NAME).to_dict())
    return timm.data.create_transform(**settings)(Image.open(photograph).convert("RGB"))[
        None
    ].numpy()


def top_five(logits: np.ndarray) -> list[str]:
    classes = timm.data.ImageNetInfo()
    return [classes.index_to_description(int(i)).split(",")[0] for i in np.argsort(-logits[0])[:5]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photograph", type=Path)
    parser.add_argument("folder", type=Path)
    arguments, flags = parser.parse_known_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "model.onnx").exists():
        export(folder / "model.onnx")
    image = prepare(arguments.photograph)
    np.save(folder / "image.npy", image)

    subprocess.run(["onnxc", folder / "model.onnx", "-o", folder / "model.bin", *flags], check=True)
    subprocess.run(
        ["onnxc", "run", folder / "model.bin", folder / "image.npy", "-o", folder], check=True
    )
    ours = top_five(np.load(folder / "output_0.npy"))
    theirs = top_five(
        onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"image": image})[0]
    )
    print(f"onnxc:        {', '.join(ours)}\nONNX Runtime: {', '.join(theirs)}")
    sys.exit(ours != theirs)


if __name__ == "__main__":
    main()
