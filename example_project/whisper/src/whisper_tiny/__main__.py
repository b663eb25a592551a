"""python -m whisper_tiny FILE.wav [LANGUAGE]"""

import sys

from . import transcribe

print(transcribe(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__))
