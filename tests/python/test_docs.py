"""Runs the code samples of the README and the docs, and follows their links.

A page's blocks of one language run in order and share their names, in a folder with the files of
doc_files.py. C++ blocks are statements, and one with a `main` is a program of its own, as each C
block must be. A block is left out only by a rule in NOT_RUN, or by `<!-- not run: the reason -->`
above it.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import doc_files
import pytest
from tiny_models import BUILD

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN, ONLY_SHOWN = {"python", "cpp", "c", "sh"}, {"", "cmake", "json", "text"}
NOT_RUN = {
    r"sudo|apt|apt-get|dpkg|pip|micromamba": "it installs packages",
    r"\./dev|cmake|cpack|git": "it fetches, builds or installs Oarlock itself",
    r"srun|sbatch": "it needs Slurm",
}
FENCE = re.compile(r"^(?:<!-- not run: (.+) -->\n+)? *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONPATH": str(ROOT / "python"),
    "OMP_NUM_THREADS": "1",
    # So that four ranks start on any machine, for any user.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    why_not_run: str | None

    @property
    def is_program(self):
        return self.language in ("c", "cpp") and "int main(" in self.code

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def rule_against(script):
    for commands, reason in NOT_RUN.items():
        if re.search(rf"(^|[\s;&|(/])({commands})\s", re.sub("#.*", "", script)):
            return reason
    return None


def blocks_of(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        marked, language, code = found.groups()
        reason = marked or (rule_against(code) if language == "sh" else None)
        yield Block(page, text.count("\n", 0, found.start(3)) + 1, language, code, reason)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
SAMPLES = [block for block in BLOCKS if block.language in RUN and not block.why_not_run]


def samples(page, language):
    return [b for b in SAMPLES if (b.page, b.language) == (page, language) and not b.is_program]


def pages_with(language):
    pages = [page for page in PAGES if samples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def script_of(page, language):
    """Each line keeps its number, so an error points into the page."""
    script = ""
    for block in samples(page, language):
        script += "\n" * (block.line - 1 - script.count("\n")) + block.code
    return script.replace("/usr/share/datasets/", "")


def run(folder, *command):
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


def compiled(folder, language, source):
    (folder / f"sample.{language}").write_text(source)
    compiler = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++20"]}[language]
    library = {"c": "oarlock_c", "cpp": "oarlock"}[language]
    linking = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", f"-l{library}"]
    run(folder, *compiler, f"-I{ROOT}/include", f"sample.{language}", *linking, "-o", "sample")
    return folder / "sample"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    doc_files.write_all(folder)
    for part in ["include", "examples/c"]:
        shutil.copytree(ROOT / part, folder / part)
    (folder / "build").mkdir()
    for product in [BUILD / "oarlock", *BUILD.glob("liboarlock*.so*")]:
        (folder / "build" / product.name).symlink_to(product)
    return folder


@pytest.fixture
def folder(files, tmp_path):
    return shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def cpp_samples(tmp_path_factory):
    """One program for all pages, since the headers take most of the time."""
    includes, body = [], ""
    for page in PAGES:
        blocks = samples(page, "cpp")
        body += f'if (argv[1] == std::string("{page.name}"))\n'
        for block in blocks:
            includes += re.findall("^#include.*\n", block.code, re.MULTILINE)
            code = re.sub("^#include.*", "", block.code, flags=re.MULTILINE)
            body += f'{{\n#line {block.line} "{page}"\n{code}'
        body += "}" * len(blocks) + ";\n"
    source = f"#include <string>\n{''.join(includes)}int main(int, char** argv) {{\n{body}}}\n"
    source = source.replace("/usr/share/datasets/", "")
    return compiled(tmp_path_factory.mktemp("cpp"), "cpp", source)


@pages_with("python")
def test_python_samples(page, folder):
    (folder / "sample.py").write_text(script_of(page, "python"))
    run(folder, sys.executable, "sample.py")


@pages_with("sh")
def test_shell_samples(page, folder):
    script = script_of(page, "sh")
    if "mpirun" in script and not shutil.which("mpirun"):
        pytest.skip("it needs Open MPI")
    (folder / "train.py").write_text(script_of(page, "python"))
    run(folder, "bash", "-euxo", "pipefail", "-c", script)


@pages_with("cpp")
def test_cpp_samples(page, folder, cpp_samples):
    run(folder, cpp_samples, page.name)


@pytest.mark.parametrize("block", [b for b in SAMPLES if b.is_program], ids=str)
def test_whole_programs(block, folder):
    code = block.code.replace("/usr/share/datasets/", "")
    run(folder, compiled(folder, block.language, f'#line {block.line} "{block.page}"\n{code}'))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes(page):
    blocks = list(blocks_of(page))
    assert 2 * len(blocks) == page.read_text().count("```")
    assert {block.language for block in blocks} <= RUN | ONLY_SHOWN
    assert not samples(page, "c"), "a C sample must be a whole program"


def anchors_of(page):
    headings = re.findall("^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("`[^`]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
