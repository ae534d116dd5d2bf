"""Writes speech to a WAV file, with a published Piper voice as it is.

    pip install huggingface_hub
    python examples/speak.py hello.wav --phonemes "$(espeak-ng -q --ipa 'Hello, world')"

The voice takes IPA phonemes. It draws noise, and decides the speech's length as it runs.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
import onnxc
from huggingface_hub import hf_hub_download

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
HELLO = "həlˈoʊ wˈɜːld."  # noqa: RUF001
START, GAP, END = "^_$"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("--phonemes", default=HELLO)
    parser.add_argument("--target", help="default: this machine's GPU")
    arguments = parser.parse_args()
    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    phonemes, numbers = " ".join(arguments.phonemes.split()), config["phoneme_id_map"]
    if unknown := sorted(set(phonemes) - set(numbers)):
        parser.error(f"the voice has no phonemes {unknown}")
    ids = [number for phoneme in GAP.join(START + phonemes + END) for number in numbers[phoneme]]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    model = onnxc.compile(hf_hub_download(VOICES, VOICE), target=arguments.target)
    samples = model([ids], [len(ids)], scales).ravel()
    rate = config["audio"]["sample_rate"]
    with wave.open(str(arguments.output), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    print(f"wrote {arguments.output}: {len(samples) / rate:.1f} s")


if __name__ == "__main__":
    main()
