"""Speech to text with whisper-tiny."""

import json
import os
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from tokenizers import Tokenizer

from . import nets
from .features import RATE, SAMPLES, log_mel

_HERE = Path(__file__).parent
_CONFIG = json.loads((_HERE / "generation_config.json").read_text(encoding="utf-8"))
_TOKENIZER = Tokenizer.from_file(str(_HERE / "tokenizer.json"))


def _tokens(sound: NDArray[np.float32], prompt: list[int]) -> list[int]:
    """Take the likeliest token each time."""
    heard, end = nets.encode(log_mel(sound)[None]).last_hidden_state, _CONFIG["eos_token_id"]
    state = nets.runtime.new_state("decode")
    found: list[int] = []
    while len(prompt) + len(found) < _CONFIG["max_length"]:
        ids, has_cache = np.array([found[-1:] or prompt], np.int64), np.array([bool(found)])
        logits = nets.decode(ids, heard, has_cache, state).logits
        scores = logits[0, -1, : end + 1]  # the rest are timestamps and other marks
        scores[[token for token in _CONFIG["suppress_tokens"] if token < end]] = -np.inf
        if (token := int(scores.argmax())) == end:
            break
        found.append(token)
    return found


def transcribe(path: str | os.PathLike[str], language: str = "en") -> str:
    """Give the words in a sound file, which is heard 30 seconds at a time."""
    marks = ["startoftranscript", language, "transcribe", "notimestamps"]
    if None in (prompt := [_TOKENIZER.token_to_id(f"<|{mark}|>") for mark in marks]):
        raise ValueError(f'Whisper knows no language "{language}"')
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    sound = soxr.resample(channels.mean(1), rate, RATE)
    parts = (_tokens(sound[at : at + SAMPLES], prompt) for at in range(0, len(sound), SAMPLES))
    return "".join(map(_TOKENIZER.decode, parts)).strip()
