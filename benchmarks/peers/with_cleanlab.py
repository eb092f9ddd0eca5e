"""cleanlab's lists of wrong labels, the likeliest first, from the features in an .npz file."""

import sys

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict

given, lists = np.load(sys.argv[1]), {}
features = given["features"] - given["features"].mean(0)
features /= np.linalg.norm(features, axis=1, keepdims=True)
for trial, labels in enumerate(given["labels"]):
    # Its regularisation is tuned, so that the peer is at its best.
    model = LogisticRegressionCV(Cs=[1, 3, 10, 30], cv=3, scoring="neg_log_loss", max_iter=300)
    scores = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
    lists[f"cleanlab's list {trial}"] = find_label_issues(
        labels, scores, return_indices_ranked_by="self_confidence", n_jobs=1
    )
    lists[f"cleanlab's ranking of every photo {trial}"] = np.argsort(
        get_label_quality_scores(labels, scores)
    )
np.savez(sys.argv[2], **lists)
