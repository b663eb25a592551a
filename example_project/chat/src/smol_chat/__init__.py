"""SmolLM2-135M-Instruct in 4 bits. `python -m smol_chat` chats with it."""
