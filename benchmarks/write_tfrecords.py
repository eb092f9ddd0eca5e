"""Have TensorFlow write TFRecords. Runs in TensorFlow's own environment, without mobileflower.

Standard input is JSON: {FILE: [{FEATURE: VALUE, ...}, ...], ...}. A value is an integer, text, a
list of floats, or {"file": PATH} for that file's bytes.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf


def feature(value: int | str | list[float] | dict[str, str]) -> tf.train.Feature:
    if isinstance(value, int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
    if isinstance(value, list):
        return tf.train.Feature(float_list=tf.train.FloatList(value=value))
    content = value.encode() if isinstance(value, str) else Path(value["file"]).read_bytes()
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[content]))


if __name__ == "__main__":
    for file, records in json.load(sys.stdin).items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        with tf.io.TFRecordWriter(file, "GZIP" if file.endswith(".gz") else "") as writer:
            for record in records:
                features = tf.train.Features(feature={k: feature(v) for k, v in record.items()})
                writer.write(tf.train.Example(features=features).SerializeToString())
