import gc
import os
import sys
from contextlib import ExitStack

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side

import pytest

from conceptlab.modeling.tokenization import Encoder
from helpers.compilation import compiler  # noqa: F401
from helpers.model_fixtures import ROOT, save_model, train_tokenizer
from helpers.processes import compile_sources, enable_fork_servers


def pytest_addoption(parser):
    parser.addoption(
        "--no-fork-servers", action="store_true", help="import every library in every process"
    )


def pytest_configure(config):
    if "not gpu" in config.option.markexpr:  # these tests expect the CPU's fp32
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if hasattr(config, "workerinput"):  # an xdist worker inherits the following
        return
    # xdist would start with the files that have the most tests, and end on the longest ones.
    config.option.loadscopereorder = False
    compile_sources(ROOT / "src", ROOT / "workflow")
    # Tests on a GPU, on SLURM or in another environment start every process anew.
    is_default_selection = config.option.markexpr in config.getini("addopts")
    if is_default_selection and sys.platform == "linux" and not config.option.no_fork_servers:
        stack = ExitStack()
        stack.enter_context(enable_fork_servers())
        config.add_cleanup(stack.close)


def pytest_collection_finish(session):
    gc.collect()
    gc.freeze()  # else each full collection takes most of a second over the imported libraries
    session.config.add_cleanup(gc.unfreeze)  # Triton reports frozen objects as leaks at exit


@pytest.fixture(scope="session")
def tokenizer():
    return train_tokenizer()


@pytest.fixture(scope="session")
def encoder(tokenizer):
    return Encoder(tokenizer)


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory, tokenizer):
    return save_model(tmp_path_factory.mktemp("tiny model"), tokenizer)
