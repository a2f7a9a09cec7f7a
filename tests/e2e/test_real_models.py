"""The default models, which are trained, on real input."""

import json

import pytest
from harness import SAMPLE_DATA, Server, pb, run


@pytest.fixture(scope="module")
def defaults():
    """What `serve` loads with no flags. The first run downloads it."""
    try:
        server = Server(env={}, patience=900)
    except AssertionError as error:
        if "no default model could be fetched" not in str(error):
            raise
        pytest.skip("the default models cannot be downloaded")
    with server:
        yield server


def stub_with(server, model):
    if f"Left out the default model {model}:" in server.log:
        pytest.skip(f"{model} cannot be downloaded")
    return server.stub


def sample(relative):
    if not (SAMPLE_DATA / relative).exists():
        pytest.skip(f"{SAMPLE_DATA / relative} is missing")
    return SAMPLE_DATA / relative


def test_translate(defaults):
    stub = stub_with(defaults, "google-t5/t5-small")
    texts = ["The house is wonderful.\n\nThank you."]
    request = pb.TranslateRequest(texts=texts, source_language="en", target_language="de")
    first, blank, second = stub.Translate(request).translations[0].text.split("\n")
    assert (first, blank) == ("Das Haus ist wunderbar.", "")
    assert "dank" in second.lower()


def test_chat(defaults):
    stub = stub_with(defaults, "HuggingFaceTB/SmolLM2-135M-Instruct")
    question = {"role": "user", "content": "What is the capital of France?"}
    parts = list(stub.GenerateStream(pb.GenerateRequest(messages=[question], max_tokens=16)))
    assert "Paris" in "".join(part.text for part in parts)
    assert len(parts[0].revision) == 40


def test_classify_text(defaults):
    stub = stub_with(defaults, "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    inputs = [{"text": "A warm and funny film."}, {"text": "A dull, endless mess."}]
    results = stub.Classify(pb.ClassifyRequest(inputs=inputs)).results
    assert [result.labels[0].name for result in results] == ["POSITIVE", "NEGATIVE"]


def test_classify_image(defaults):
    stub = stub_with(defaults, "google/vit-base-patch16-224")
    image = sample("coco/images/000000555705.jpg").read_bytes()  # Two cats.
    labels = stub.Classify(pb.ClassifyRequest(inputs=[{"image": image}])).results[0].labels
    assert "cat" in labels[0].name


def test_detect_finds_the_annotated_cats(defaults):
    stub = stub_with(defaults, "facebook/detr-resnet-50")
    image = sample("coco/images/000000555705.jpg").read_bytes()
    annotations = json.loads(sample("coco/instances.json").read_text())["annotations"]
    expected = sorted(one["bbox"] for one in annotations if one["image_id"] == 555705)
    found = stub.Detect(pb.DetectRequest(image=image, threshold=0.9)).objects

    boxes = sorted((one.box for one in found if one.name == "cat"), key=lambda box: box.x_min)
    for box, (x, y, width, height) in zip(boxes, expected, strict=True):
        corners = [box.x_min, box.y_min, box.x_max, box.y_max]
        assert corners == pytest.approx([x, y, x + width, y + height], abs=32)


def test_a_quantized_convolutional_model_takes_a_quarter_of_the_bytes(defaults, tmp_path):
    """No tiny model is wide enough for the convolutions that the CPU rounds in its own way."""
    stub_with(defaults, "facebook/detr-resnet-50")
    result = run("quantize", "facebook/detr-resnet-50", tmp_path / "int8", env={})
    assert result.code == 0, result.err
    float32_bytes = 4 * 41.6e6
    assert sum(file.stat().st_size for file in (tmp_path / "int8").iterdir()) < 0.27 * float32_bytes
