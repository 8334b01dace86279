"""Records the answers of `tokenizers` for tests/python/test_tokenizer_forms.py."""

import json
import sys
from pathlib import Path

import tokenizers

TESTS = Path(__file__).parents[1] / "python"


def main():
    sys.path.append(str(TESTS))
    from small_tokenizers import FORMS, TEXTS, answer

    lines = []
    for name, file in FORMS.items():
        oracle = tokenizers.Tokenizer.from_str(json.dumps(file))
        for number, sample in enumerate(TEXTS):
            recorded = json.dumps(answer(oracle, sample), separators=(",", ":"))
            lines.append(f'"{name} {number}": {recorded}')
    (TESTS / "recorded_tokens.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
