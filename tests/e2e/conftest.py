import json

import pytest
from harness import MODELS, Server, copy_with_long_context


@pytest.fixture(scope="session", autouse=True)
def weight_cache(tmp_path_factory):
    """Keeps packed weights out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TESSERA_WEIGHT_CACHE", str(tmp_path_factory.mktemp("weights")))
        yield


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    return copy_with_long_context(tmp_path_factory.mktemp("models") / "long")


@pytest.fixture(scope="session")
def server(tmp_path_factory, long_model):
    """Tiny models with random weights, for all five tasks. It must outlast every test."""
    models = [
        {"source": str(MODELS / "t5")},
        {"source": str(MODELS / "llama"), "default": True},
        {"source": str(long_model)},
        {"source": str(long_model), "name": "narrow", "max_queue": 1},
        {"source": str(MODELS / "bert"), "default": True},
        {
            "source": str(MODELS / "bert"),
            "name": "exact",
            "precision": "float32",
            "labels": ["bad", "fair", "good"],
        },
        {"source": str(MODELS / "vit")},
        {"source": str(MODELS / "detr")},
        {"source": str(MODELS / "segformer")},
    ]
    config = tmp_path_factory.mktemp("config") / "tessera.json"
    config.write_text(json.dumps({"models": models, "kv_cache_bytes": "512MiB", "http_port": 0}))
    with Server("--config", config, "--stall-timeout", 2) as started:
        yield started
        started.process.terminate()
        assert started.process.wait() == 0, started.log


@pytest.fixture
def stub(server):
    return server.stub
