import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side

import pytest

from conceptlab.modeling.tokenization import Encoder
from helpers.compilation import compiler  # noqa: F401
from helpers.model_fixtures import save_model, train_tokenizer


def pytest_configure(config):
    if "not gpu" in config.option.markexpr:  # these tests expect the CPU's fp32
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def tokenizer():
    return train_tokenizer()


@pytest.fixture(scope="session")
def encoder(tokenizer):
    return Encoder(tokenizer)


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory, tokenizer):
    return save_model(tmp_path_factory.mktemp("tiny model"), tokenizer)
