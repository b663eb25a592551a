"""The log-mel spectrogram that Whisper hears."""

import numpy as np
from numpy.typing import NDArray

RATE, WINDOW, HOP, MELS = 16000, 400, 160, 80
SAMPLES = 30 * RATE


def _filters() -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, MELS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = (edges[at : at + 3] for at in range(MELS))
    return np.array([np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])


def log_mel(sound: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give 3,000 frames for at most 30 seconds of sound."""
    padded = np.pad(np.pad(sound, (0, SAMPLES - len(sound))), WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_filters() @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)
