"""`make_keras_files.py FOLDER`, where TensorFlow is: a file of each kind, with Keras's answers."""

import runpy
import sys
from pathlib import Path

import numpy as np

converter = Path(__file__).parents[2] / "mobileflower/models/imported/keras_converter.py"
tf = runpy.run_path(str(converter))["_tensorflow"]()

import keras  # noqa: E402
import tf_keras  # noqa: E402

folder = Path(sys.argv[1])
pixels = np.load(folder / "pixels.npy").astype(np.float32)


def network(library, seed, shape, outputs, ending, *first):
    """Random blocks of the kinds that Keras's own networks have."""
    library.utils.set_random_seed(seed)
    layers, random = library.layers, np.random.default_rng(seed)
    x = photo = library.Input(shape)
    for layer in first:
        x = layer(x)
    for activation in random.permutation(["relu", "swish", "sigmoid"]).tolist():
        x = layers.Conv2D(8, int(random.integers(1, 4)), padding="same")(x)
        x = layers.Activation(activation)(layers.BatchNormalization(beta_initializer="normal")(x))
        gate = layers.Dense(8, activation="sigmoid")(layers.GlobalAveragePooling2D()(x))
        x = layers.Add()([x, layers.Multiply()([x, layers.Reshape((1, 1, 8))(gate)])])
        x = layers.DepthwiseConv2D(3, 2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x))
    head = layers.Dense(
        outputs, activation=ending, kernel_initializer=library.initializers.RandomNormal(stddev=5)
    )
    return library.Model(photo, head(x))


old = network(tf_keras, 0, (32, 40, 3), 3, "softmax")
old.save(folder / "old.h5")
old.save_weights(folder / "weights.h5")
np.save(folder / "old.h5.npy", old(pixels / 255))

augmented = keras.layers.RandomFlip(), keras.layers.Rescaling(1 / 255)
new = network(keras, 1, (None, None, 3), 4, "sigmoid", *augmented)
new.save(folder / "new.keras")
np.save(folder / "new.keras.npy", new(pixels, training=False))

served = network(tf_keras, 2, (32, 40, 3), 1, "sigmoid", tf_keras.layers.Rescaling(1 / 127.5, -1))
served.save(folder / "served", save_format="tf")
np.save(folder / "served.npy", np.hstack([1 - served(pixels), served(pixels)]))

for library, name in ((tf_keras, "lambda.h5"), (keras, "lambda.keras")):
    marker = str(folder / "ran")
    leaves_a_mark = library.layers.Lambda(lambda x, path=marker: open(path, "w").close() or x)  # noqa: PTH123
    library.Sequential([library.Input((32, 40, 3)), leaves_a_mark]).save(folder / name)
    Path(marker).unlink()
