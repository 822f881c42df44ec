"""Uses exported models as the docs say, in a Python that lacks this package."""

import importlib.util
import json
import sys

sys.path += sys.argv[1:]
assert importlib.util.find_spec("runner") is None

import keras  # noqa: E402
import mlflow  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import tensorflow as tf  # noqa: E402

frame = pd.read_csv("t.csv")
columns = {
    "Area_m2": frame["Area (m²)"].to_numpy("float64"),
    "price": frame["price"].to_numpy("float64"),
    "rooms": frame["rooms"].to_numpy("float64"),
    "Sold_On": (pd.to_datetime(frame["Sold On"]) - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
    "Town": tf.constant(frame["Town"].fillna("").tolist()),
}
tensors = {name: tf.constant(values) for name, values in columns.items()}
saved, custom = tf.saved_model.load("table"), tf.saved_model.load("custom")
served, x = saved.signatures["predict"](**tensors), np.load("x.npy")
table_frame = mlflow.pyfunc.load_model("table_mlflow").predict(frame)

probabilities = {
    "keras": tf.nn.softmax(keras.saving.load_model("table.keras")(tensors)),
    "serve": tf.nn.softmax(saved.serve(tensors)),
    "signature": served["probabilities"],
    "mlflow": table_frame.iloc[:, 1:],
    "custom": custom.predict(x)["probabilities"],
    "custom mlflow": mlflow.pyfunc.load_model("custom_mlflow").predict(x).iloc[:, 1:],
}
labels = {
    "signature": [label.decode() for label in served["prediction"].numpy()],
    "mlflow": table_frame["prediction"].tolist(),
}
print(json.dumps([{k: np.asarray(v).tolist() for k, v in probabilities.items()}, labels]))
