"""Three folds over a table, with absl's flags, a cleared session for each, and class weights."""

import keras
import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold

FLAGS = flags.FLAGS
flags.DEFINE_integer("width", 16, "Units in the hidden layer.")
flags.DEFINE_boolean("balance", True, "Whether to weight the classes.")


def main(_):
    x, y = make_classification(600, 6, weights=[0.8], class_sep=2, random_state=0)
    frame, target = pd.DataFrame(x), pd.Series(y)
    scores = []
    for fold, (train, val) in enumerate(StratifiedKFold(3, shuffle=True).split(frame, target)):
        keras.backend.clear_session()
        model = keras.Sequential()
        model.add(keras.layers.Dense(FLAGS.width, activation="relu"))
        model.add(keras.layers.Dense(1, activation="sigmoid"))
        metrics = [keras.metrics.AUC(name="auc"), keras.metrics.FalsePositives(name="fp")]
        model.compile(keras.optimizers.Adam(1e-2), "binary_crossentropy", metrics=metrics)
        history = model.fit(
            frame.iloc[train],
            target.iloc[train],
            validation_data=(frame.iloc[val], target.iloc[val]),
            class_weight=dict(enumerate(len(train) / np.bincount(y[train]) / 2))
            if FLAGS.balance
            else None,
            epochs=15,
            callbacks=keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
            verbose=0,
        )
        scores.append(pd.DataFrame(history.history)["val_auc"].max())
        logging.info("Fold %d: %.3f", fold, scores[-1])
    print("Result:", np.mean(scores))


if __name__ == "__main__":
    app.run(main)
