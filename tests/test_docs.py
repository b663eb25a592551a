"""Runs the manual's examples. Those that need PyTorch are run by models/test_real_models.py."""

import ast
import os
import re
import shutil

import pytest
from manual import blocks_of, files_of
from support import ADD, REPOSITORY, Project, Site, cli, make_venv, run

from tvm_buildhook.config.modules import ModuleConfig
from tvm_buildhook.config.options import options_of
from tvm_buildhook.config.settings import KEYS

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
TUTORIAL = "docs/tutorial.md"


def test_examples(tmp_path, install):
    files, project = (
        files_of(*(f"docs/{page}.md" for page in ("kernels", "numba", "module", "vulkan"))),
        Project(tmp_path),
    )
    project.write(
        {"src/mykernels/__init__.py": "", "setup.py": files_of("docs/packaging.md")["setup.py"], **files}
    )
    site = install(project.wheel())
    scripts = [text for name, text in files.items() if re.fullmatch(r"\w+\.py", name)]
    assert len(scripts) >= 4
    for script in (*scripts, "from mykernels.more import softmax"):
        site.run(script)


def test_the_project_with_another_backend(tmp_path, install):
    project, pyproject = Project(tmp_path), files_of("docs/packaging.md")["pyproject.toml"]
    project.write({"mykernels/__init__.py": "", "pyproject.toml": pyproject, **files_of("README.md")})
    install(project.wheel()).run("from mykernels.ops import swiglu")


def test_the_tutorials_kernel(tmp_path, install):
    cli("init", root := tmp_path / "distances")
    project, files = Project(root), files_of(TUTORIAL)
    project.write(files)
    install(project.wheel()).run(f"{files['tests/test_ops.py']}\ntest_pairwise()")


@pytest.mark.long
def test_the_whole_tutorial(tmp_path):
    python = make_venv(tmp_path / "venv", f"{REPOSITORY}[cross]", "pip")
    steps = ["set -e"]
    for language, name, text in blocks_of(TUTORIAL):
        if name:
            steps.append(f"cat > {name} <<'END'\n{text}END")
        elif text.startswith("targets ="):
            steps.append(f"sed -i 's/^targets = .*/{text.strip()}/' pyproject.toml")
        elif language == "sh":
            steps.append(text)
    env = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    assert "1 passed" in run("bash", "-c", "\n".join(steps), cwd=tmp_path, env=env, timeout=1800).stdout
    assert len(list(tmp_path.glob("distances/dist/*.whl"))) == 4


@pytest.mark.long
def test_the_example_with_pytorch_and_jax(frameworks_python, tmp_path):
    wheel = Project(shutil.copytree(REPOSITORY / "example_project" / "pytorch", tmp_path / "example")).wheel()
    Site(frameworks_python, tmp_path / "site").install(wheel).run(
        files_of("docs/frameworks.md")["use_with_frameworks.py"]
    )


@pytest.mark.parametrize("page", ["hexagon.md", "tvm-runtime.md"])
def test_a_targets_table_builds(tmp_path, page):
    table = next(text for language, _, text in blocks_of(f"docs/{page}") if language == "toml")
    Project(tmp_path).write({"pyproject.toml": table, "kernels/ops.py": ADD})
    assert "ops.kernels.so" in cli("build", tmp_path).stdout


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return anchor in anchors_of(target) if anchor else target.exists()

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_key_and_setting_is_documented():
    text = (REPOSITORY / "docs" / "configuration.md").read_text()
    assert [key for key in (*options_of(ModuleConfig), *KEYS) if f"| `{key}` |" not in text] == []


def test_every_message_to_troubleshoot_is_one_that_we_give():
    texts = [path.read_text() for path in (REPOSITORY / "templates" / "runtime").rglob("*.c")]
    for path in (*REPOSITORY.glob("tvm_buildhook/**/*.py"), *REPOSITORY.glob("templates/python/**/*.py")):
        nodes = ast.walk(ast.parse(path.read_text()))
        texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    page = (REPOSITORY / "docs" / "troubleshooting.md").read_text().partition("## With no message")[0]
    cells = re.findall(r"^\| (`[^|]*`) \|", page, re.MULTILINE)
    messages, ours = re.findall(r"(?<=`)(?!, )[^`]+(?=`)", ", ".join(cells)), "\n".join(texts)
    assert len(messages) > 40 and [message for message in messages if message not in ours] == []
