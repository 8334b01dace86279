"""Records the peers' answers for tests/python/test_recorded.py: `./dev parity --record`."""

import json
from pathlib import Path

import peers
from cases import layers, optimizers, tensors
from cases.agreement import fingerprint
from cases.scripts import SCRIPTS


def main():
    def short(results):
        return float(f"{fingerprint(results):.8g}")

    recorded = {
        "peers": {"paddle": peers.paddle.__version__, "torch": peers.torch.__version__},
        "rows": {row.name: short(peers.answer_row(row)) for row in layers.ROWS + tensors.ROWS},
        "trainings": {row.name: short(peers.answer_training(row)) for row in optimizers.TRAININGS},
        "schedules": {row: short(peers.answer_schedule(row)) for row in optimizers.SCHEDULES},
        "scripts": {path.name: peers.answer_script(path)["printed"].tolist() for path in SCRIPTS},
    }
    target = Path(__file__).parents[1] / "python" / "recorded.json"
    target.write_text(json.dumps(recorded, indent=0, allow_nan=False) + "\n")


if __name__ == "__main__":
    main()
