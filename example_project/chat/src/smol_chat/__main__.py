"""Answers each line that you type, and remembers the conversation."""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders

from . import nets

tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
state = nets.runtime.new_state("chat")
text = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
for line in sys.stdin:
    text += f"<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
    ids, text, stream = tokenizer.encode(text).ids, "", decoders.DecodeStream(skip_special_tokens=True)
    for _ in range(500):
        mask = np.ones((1, state.length + len(ids)), np.int64)
        ids = [int(nets.chat(np.array([ids], np.int64), mask, state).argmax())]
        if ids == [tokenizer.token_to_id("<|im_end|>")]:
            break
        print(stream.step(tokenizer, ids[0]) or "", end="", flush=True)
    print(flush=True)
