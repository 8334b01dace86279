"""Records the peers' answers for the tests in tests/python: `./dev parity --record`."""

import json
from pathlib import Path

import peers
import record_tokens
from cases import layers, optimizers, tensors
from cases.agreement import fingerprint
from cases.scripts import SCRIPTS


def one_line_each(table):
    lines = [f"{json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in table.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


def main():
    rows, trainings = layers.ROWS + tensors.ROWS, optimizers.TRAININGS
    recorded = {
        "peers": {"paddle": peers.paddle.__version__, "torch": peers.torch.__version__},
        "rows": {row.name: fingerprint(peers.answer_row(row)) for row in rows},
        "trainings": {row.name: fingerprint(peers.answer_training(row)) for row in trainings},
        "schedules": {row: fingerprint(peers.answer_schedule(row)) for row in optimizers.SCHEDULES},
        "scripts": {path.name: peers.answer_script(path)["printed"].tolist() for path in SCRIPTS},
    }
    tables = [f'"{name}": {one_line_each(table)}' for name, table in recorded.items()]
    target = Path(__file__).parents[1] / "python" / "recorded.json"
    target.write_text("{\n" + ",\n".join(tables) + "\n}\n")


if __name__ == "__main__":
    main()
    record_tokens.main()
