import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/python"


def test_the_table_model_learns(python, tmp_path, rng):
    rows = [
        f"{x:.3f},{1000 * y:.1f},{'same' if x * y > 0 else 'other'}"
        for x, y in rng.normal(size=(300, 2))
    ]
    table = tmp_path / "signs.csv"
    table.write_text("\n".join(["x,y,signs", *rows]))
    assert float(python(EXAMPLES / "table_model.py", table, "signs").split()[-1]) > 0.9


def test_the_byte_gpt_continues_its_text(python, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("row the boat home. " * 14)
    flags = ["--steps", 80, "--temperature", 0.1, "--quiet"]
    assert python(EXAMPLES / "byte_gpt.py", text, *flags).startswith("row the boat home. " * 3)


def test_the_readme_shows_the_quickstart():
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert shown[1] in (EXAMPLES / "quickstart.py").read_text()
