"""Runs in a client's own environment: `ask_client.py CLIENT ANSWERS.json MODEL...`.

Each MODEL has its photos beside it as a .npy. Its answer is `{"error": ...}` or `{"photos": ...}`,
with a list of `[label, score]` for each photo in the order of the model's outputs.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np


def mediapipe():
    import mediapipe as mp

    def classify(model, photos):
        with mp.tasks.vision.ImageClassifier.create_from_model_path(model) as classifier:
            results = [classifier.classify(mp.Image(mp.ImageFormat.SRGB, p)) for p in photos]
        return {"photos": [_in_order(result) for result in results]}

    return classify


def task_library():
    from tflite_support import metadata
    from tflite_support.task import vision

    def classify(model, photos):
        classifier = vision.ImageClassifier.create_from_file(model)
        results = [classifier.classify(vision.TensorImage.create_from_array(p)) for p in photos]
        answer = {"photos": [_in_order(result) for result in results]}
        if b"M001" in Path(model).read_bytes():
            displayer = metadata.MetadataDisplayer.with_model_file(model)
            answer["metadata"] = json.loads(displayer.get_metadata_json())
            answer["labels"] = displayer.get_associated_file_buffer("labels.txt").decode()
        return answer

    return classify


def tensorflow():
    import tensorflow as tf

    def classify(model, photos):
        interpreter = tf.lite.Interpreter(model)
        interpreter.allocate_tensors()
        rows = []
        for photo in photos:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], photo[None])
            interpreter.invoke()
            scores = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]
            rows.append([[None, float(score)] for score in scores])
        return {"photos": rows}

    return classify


def _in_order(result):
    categories = sorted(result.classifications[0].categories, key=lambda c: c.index)
    return [[category.category_name, category.score] for category in categories]


def _answer(classify, model):
    try:
        return classify(model, np.load(Path(model).with_suffix(".npy")))
    except Exception as error:
        return {"error": str(error)}


def _answer_apart(classify, model):
    """In a child process, because a library may refuse a file by aborting."""
    result = Path(model).with_suffix(f".{os.getpid()}.json")
    if not os.fork():
        result.write_text(json.dumps(_answer(classify, model)))
        os._exit(0)
    os.wait()
    return json.loads(result.read_text()) if result.exists() else {"error": "it crashed"}


if __name__ == "__main__":
    client, answers, *models = sys.argv[1:]
    classify = globals()[client]()
    answer = _answer if client == "tensorflow" else _answer_apart
    Path(answers).write_text(json.dumps({Path(m).stem: answer(classify, m) for m in models}))
